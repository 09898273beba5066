#!/usr/bin/env bash
# rootfs.sh BINARIES ROOTFS: fills ROOTFS with all that the image holds. Both the Dockerfile and
# pack.sh use it, so their images are the same.
set -euo pipefail
binaries=$1 rootfs=$2
programs=("$binaries"/podpmu-{agent,operator})

install -D -t "$rootfs/usr/bin" "${programs[@]}"
install -D -m 644 "$(dirname "$0")/../LICENSE" "$rootfs/usr/share/doc/podpmu/LICENSE"
install -D -m 644 {,"$rootfs"}/etc/ssl/certs/ca-certificates.crt

tables=${XDG_CACHE_HOME:-$HOME/.cache}/podpmu/events
"$(dirname "$0")/../scripts/event-tables.sh" "$tables"
mkdir -p "$rootfs/usr/local/share/podpmu"
cp -r "$tables" "$rootfs/usr/local/share/podpmu/"
install -D -m 644 {,"$rootfs"}/usr/share/common-licenses/GPL-2

# The libraries stay shared, because glibc and libelf are under the LGPL.
ldd "${programs[@]}" | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u | while read -r library; do
  install -D "$library" "$rootfs$library"
done
for package in libc6 libelf1 libelf1t64 libgcc-s1 libzstd1 zlib1g ca-certificates; do
  notice=/usr/share/doc/$package/copyright
  [[ ! -e $notice ]] || install -D -m 644 "$notice" "$rootfs$notice"
done
