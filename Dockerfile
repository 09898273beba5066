# The same image as `make image`, for amd64 and arm64:
#   docker buildx build --platform linux/amd64,linux/arm64 --tag REGISTRY/podpmu:TAG --push .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/install.sh build \
 && cargo build --locked --release --package podpmu-agent --package podpmu-operator \
 && image/rootfs.sh target/release /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/bin
USER 65532:65532
CMD ["podpmu-agent", "--help"]
