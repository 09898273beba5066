#!/usr/bin/env bash
# pack.sh BINARIES ARCHIVE: packs localhost/podpmu:dev as an OCI archive, with no container engine.
set -euo pipefail
binaries=$1 archive=$2
name=localhost/podpmu:dev

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$(dirname "$0")/rootfs.sh" "$binaries" "$work/rootfs"
tar -C "$work/rootfs" --owner=0 --group=0 --sort=name --mtime=@0 -cf "$work/layer.tar" .

# containerd and podman take the image's name from the tag in the archive's index.
image=$work/oci:$name
umoci init --layout "$work/oci"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$work/layer.tar"
umoci config --image "$image" --config.env PATH=/usr/bin --config.user 65532:65532 \
  --config.cmd podpmu-agent --config.cmd --help
umoci gc --layout "$work/oci"

mkdir -p "$(dirname "$archive")"
tar -C "$work/oci" -cf "$archive" blobs index.json oci-layout
echo "$archive holds $name ($(du -h "$archive" | cut -f1))"
