#!/usr/bin/env bash
# bench.sh [agent|operator|commands] [ARG...]: measures one, or all. The arguments go to it; try --help.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

bench_agent() {
  scripts/install.sh build kernel bench
  tests/programs/build.sh
  tests/programs/build.sh wide
  build_harness
  with_api_server env "PODPMU_AGENT=$TARGET/release/podpmu-agent" "$TARGET/debug/bench" \
    --perf "$CACHE/perf" --redis "$CACHE/redis-server" "$@"
}

# Runs a command beside an API server of its own.
with_api_server() {
  # Not the usual folder or name, so that a test cluster that is up stays as it is.
  export LAB_DIR=$CACHE/scale LAB_NAME=kubescale
  trap 'as_root tests/lab/cluster.sh down' EXIT
  as_root tests/lab/cluster.sh up api-only
  as_root tests/lab/cluster.sh run "$@"
  as_root tests/lab/cluster.sh down
}

at_scale() {
  with_api_server "$TARGET/release/scale" --chart charts/podpmu --operator "$TARGET/release/podpmu-operator" "$@"
}

bench_commands() {
  scripts/install.sh kernel
  tests/programs/build.sh
  build_harness
  cargo build --locked --release --package kubectl-podpmu
  with_api_server env "PODPMU_AGENT=$TARGET/release/podpmu-agent" "$TARGET/debug/commands" \
    --plugin "$TARGET/release/kubectl-podpmu" "$@"
}

bench_operator() {
  build_harness
  # Optimised, since it shares the CPUs with the API server.
  cargo build --locked --release --package podpmu-tests --bin scale
  if (($#)); then
    at_scale "$@"
  else
    at_scale --nodes 500
    at_scale --nodes 5000
  fi
}

case ${1:-} in
  agent | operator | commands) "bench_$1" "${@:2}" ;;
  "") bench_agent "$@"; bench_operator "$@"; bench_commands "$@" ;;
  *) die "the first argument is agent, operator or commands" ;;
esac
