.PHONY: demo test lint soak bench dist image build programs

CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
SUBLET := $(TARGET)/debug/sublet
SANDBOX_TESTS := $(CARGO) test --locked --workspace --test sandbox --

# Tests that need outside data are reported as ignored unless SUBLET_CORPUS says where it is.
ifdef SUBLET_CORPUS
override SUBLET_CORPUS := $(abspath $(SUBLET_CORPUS))
export SUBLET_CORPUS
TEST_FLAGS := --include-ignored
endif

# So are those that run real containers, unless this is root.
ifeq ($(shell id -u),0)
ROOT_FLAGS := --include-ignored
endif

## Start a sandbox, play a short story in it, and leave it running.
demo: programs
	@bash examples/demo.sh "$(SUBLET)"

## Run every test. `make test ONLY=storage` runs those whose names match.
# Kubernetes takes most of their time, and less of it with fewer garbage collections and fewer threads.
test soak: export GOGC = 400
test soak: export GOMAXPROCS = 1
# They mostly wait, so two cores bear more than two at a time.
test soak: export RUST_TEST_THREADS ?= 4
test: programs
	@rm -rf "$(TARGET)"/tmp/sandbox-*
	$(CARGO) test --locked --workspace --no-fail-fast -- $(TEST_FLAGS) --skip real_node:: $(ONLY)
	$(SANDBOX_TESTS) $(ROOT_FLAGS) --exact none $$($(SANDBOX_TESTS) --list $(ONLY) 2> /dev/null | sed -n 's/^\(real_node::.*\): test/\1/p')

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings

## Long, seeded storms of faults and of changes, more fuzzing, the largest inputs and an upgrade. `make soak SEED=7` plays another.
SEED ?= 1
RELEASED := e84c415
FORMER := $(TARGET)/released/$(RELEASED)/target/debug/sublet
soak: programs $(FORMER)
	SOAK_SEED=$(SEED) SOAK_FAULTS=10000 $(CARGO) test --locked --workspace --lib tests::storm:: -q -- --nocapture
	SOAK_SEED=$(SEED) SOAK_SCENARIOS=5000 SOAK_RESERVATIONS=1000 $(CARGO) test --locked --workspace --lib tests::promises:: -q -- --nocapture
	SOAK_SEED=$(SEED) SOAK_FUZZ=20 SOAK_ROWS=1000000 SOAK_TENANTS=30000 SOAK_DEPTH=1000 $(SANDBOX_TESTS) fuzz:: limits::
	SOAK_SEED=$(SEED) SOAK_FAULTS=200 SOAK_WAIT=1 $(SANDBOX_TESTS) soak:: reminders:: --nocapture
	SOAK_SEED=$(SEED) SOAK_CHANGES=140 $(SANDBOX_TESTS) changes::storm:: --nocapture
	SOAK_FORMER="$(FORMER)" $(SANDBOX_TESTS) upgrade::

# The release to upgrade from, built from this repository's history.
$(FORMER):
	@mkdir -p "$(TARGET)/released/$(RELEASED)"
	git archive $(RELEASED) | tar --extract --directory "$(TARGET)/released/$(RELEASED)"
	cd "$(TARGET)/released/$(RELEASED)" && $(CARGO) build --locked --target-dir target

## The figures in docs/performance.md. `make bench ONLY=queue` runs one benchmark.
bench:
	$(CARGO) bench --locked --workspace --bench '$(or $(ONLY),*)'

## The binaries for this machine, with the chart, the examples and the manual, in target/dist.
dist:
	$(CARGO) build --locked --release --workspace
	@mkdir -p "$(TARGET)/dist"
	name=$$("$(TARGET)/release/sublet" --version | tr ' ' -)-$$(rustc --print host-tuple) && \
	tar --create --gzip --file "$(TARGET)/dist/$$name.tar.gz" --owner 0 --group 0 --transform "s|^|$$name/|" \
	  CHANGELOG.md CONTRIBUTING.md LICENSE README.md deploy docs examples --directory "$(TARGET)/release" sublet kubectl-sublet && \
	cd "$(TARGET)/dist" && sha256sum "$$name.tar.gz" | tee "$$name.tar.gz.sha256"

## The container image for this machine's architecture, as an OCI archive in target/dist.
image:
	$(CARGO) build --locked --release --workspace
	@mkdir -p "$(TARGET)/dist"
	name=$$("$(TARGET)/release/sublet" --version | tr ' ' -)-$$(rustc --print host-tuple).oci.tar && \
	python3 deploy/image.py "$(TARGET)/release/sublet" "$(TARGET)/dist/$$name" && \
	cd "$(TARGET)/dist" && sha256sum "$$name" | tee "$$name.sha256"

build:
	$(CARGO) build --locked

programs: build
	@"$(SUBLET)" sandbox programs > /dev/null
