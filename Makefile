.PHONY: demo test lint bench build programs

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
test: programs
	@rm -rf "$(TARGET)"/tmp/sandbox-*
	$(CARGO) test --locked --workspace --no-fail-fast -- $(TEST_FLAGS) --skip real_node:: $(ONLY)
	$(SANDBOX_TESTS) $(ROOT_FLAGS) --exact none $$($(SANDBOX_TESTS) --list $(ONLY) 2> /dev/null | sed -n 's/^\(real_node::.*\): test/\1/p')

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings

## The figures in docs/performance.md. `make bench ONLY=queue` runs one benchmark.
bench:
	$(CARGO) bench --locked --workspace --bench '$(or $(ONLY),*)'

build:
	$(CARGO) build --locked

programs: build
	@"$(SUBLET)" sandbox programs > /dev/null
