#!/usr/bin/env bash
# fuzz.sh [ARG...]: fuzzes the ring reader, for a minute unless libFuzzer's arguments say otherwise.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

scripts/install.sh build fuzz
[[ -x $CACHE/bin/cargo-fuzz ]] || cargo install --quiet --locked --root "$CACHE" cargo-fuzz
# The sanitizers need a nightly compiler.
"$CACHE/bin/cargo-fuzz" run --fuzz-dir node-agent/pmu/fuzz --features fuzzer --sanitizer none \
  --dev --target-dir "$TARGET/fuzz" ring -- -max_total_time=60 "$@"
