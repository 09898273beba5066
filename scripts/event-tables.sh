#!/usr/bin/env bash
# event-tables.sh FOLDER: fills it with the CPU vendors' event tables, from Linux's source.
# LINUX_SOURCE may name an archive of any release; the default is Debian's 6.12.
[[ $# == 1 ]] || { echo "usage: $0 FOLDER" >&2; exit 2; }
folder=$(realpath -m "$1")
archive=$(realpath -m "${LINUX_SOURCE:-/usr/src/linux-source-6.12.tar.xz}")
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

[[ -n ${LINUX_SOURCE:-} || ! $folder/NOTICE -nt $archive ]] || exit 0
[[ -n ${LINUX_SOURCE:-} ]] || scripts/install.sh linux-source ||
  die "download a release of Linux from kernel.org, and name the archive in LINUX_SOURCE"
mkdir -p "$folder"
tar -xf "$archive" -C "$folder" --no-same-owner --strip-components=5 --wildcards \
  --exclude='uncore*' --exclude='*metric*' '*/tools/perf/pmu-events/arch/'{x86,arm64}
cat >"$folder/NOTICE" <<NOTICE
These files are tools/perf/pmu-events/arch from Linux ($(basename "$archive")), unchanged.
They are the work of the CPU vendors and of perf's authors, under Linux's licence, GPL-2.0.
NOTICE
