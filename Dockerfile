# The same image as `make image` pushes, for those who have Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make programs PROFILE=release && install -D -t /out target/*/release/kproxy-agent target/*/release/kproxyctl target/*/release/kproxy-gate

FROM scratch
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/kproxy-agent"]
