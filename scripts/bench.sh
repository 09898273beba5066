#!/usr/bin/env bash
# Runs the agent beside perf stat. Arguments go to the benchmark; try --help.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

scripts/install.sh build bench
run_harness bench --perf "$CACHE/perf" "$@"
