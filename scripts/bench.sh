#!/usr/bin/env bash
# bench.sh [agent|operator] [ARG...]: measures one, or both. The arguments go to it; try --help.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

bench_agent() {
  scripts/install.sh build kernel bench
  tests/programs/build.sh
  tests/programs/build.sh wide
  run_harness bench --perf "$CACHE/perf" "$@"
}

# Each size has an API server of its own.
at_scale() {
  as_root tests/lab/cluster.sh up api-only
  as_root tests/lab/cluster.sh run "$TARGET/release/scale" --chart charts/podpmu \
    --operator "$TARGET/release/podpmu-operator" "$@"
  as_root tests/lab/cluster.sh down
}

bench_operator() {
  # Not the usual folder or name, so that a test cluster that is up stays as it is.
  export LAB_DIR=$CACHE/scale LAB_NAME=kubescale
  scripts/install.sh build
  cargo build --locked --release --package podpmu-agent --package podpmu-operator
  # Optimised, since it shares the CPUs with the API server.
  cargo build --locked --release --package podpmu-tests --bin scale
  trap 'as_root tests/lab/cluster.sh down' EXIT
  if (($#)); then
    at_scale "$@"
  else
    at_scale --nodes 500
    at_scale --nodes 5000
  fi
}

case ${1:-} in
  agent | operator) "bench_$1" "${@:2}" ;;
  "") bench_agent "$@"; bench_operator "$@" ;;
  *) die "the first argument is agent or operator" ;;
esac
