FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package sublet

# With glibc, since the agent loads NVIDIA's library at run time.
FROM gcr.io/distroless/cc-debian12:nonroot
# Otherwise each thread keeps a heap of its own, and there is a thread for each of the node's cores.
ENV MALLOC_ARENA_MAX=2
COPY --from=build /source/target/release/sublet /usr/local/bin/sublet
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sublet"]
