# The same contents as `make image` pushes, for those who build with Docker or buildah.
# Another platform's programs are cross-compiled. buildah 1.28 must be told its own: --build-arg BUILDPLATFORM=linux/amd64.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
RUN [ "$TARGETARCH" = "$(dpkg --print-architecture)" ] || \
    { apt-get update && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; }
WORKDIR /src
COPY . .
# No sharing=locked, with which buildah 1.28 hangs at the second platform. Cargo itself locks the target folder.
RUN --mount=type=cache,target=/usr/local/cargo/registry,id=kproxy-crates-$TARGETARCH \
    --mount=type=cache,target=/src/target \
    make image-programs PROFILE=release ARCHITECTURES="$TARGETARCH" && cp -r "target/image/$TARGETARCH" /out

FROM scratch
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/kproxy-agent"]
