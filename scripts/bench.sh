#!/usr/bin/env bash
# Runs the agent beside perf stat. Arguments go to the benchmark; try --help.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

scripts/install.sh build bench
# Apart, so that the harness's features do not reach the agent that is measured.
cargo build --locked --release --package podpmu-agent --package podpmu-operator
cargo build --locked --package podpmu-tests --bins
as_root env "PODPMU_AGENT=$TARGET/release/podpmu-agent" "$TARGET/debug/bench" --perf "$CACHE/perf" "$@"
