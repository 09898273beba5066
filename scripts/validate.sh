#!/usr/bin/env bash
# Compares the agent with perf stat and resctrl on this machine, and prints a report.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

scripts/install.sh kernel
build_harness
as_root env "PODPMU_AGENT=$TARGET/release/podpmu-agent" "$TARGET/debug/validate" "$@"
