#!/usr/bin/env bash
# Checks the dashboards and the rules. It installs what it lacks, and needs root or sudo.
#
#   dashboards.sh            lint their generator, compare its output, run promtool and every query
#   dashboards.sh generate   only write them into the chart
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
# shellcheck source=tests/lab/cluster-tools.sh
source tests/lab/cluster-tools.sh

TOOLS=$CACHE/dashboards
VENV=$TOOLS/venv
CLUSTER=${LAB_DIR:-$CACHE/cluster}
PACKAGES=(prometheus promtool victoria-metrics)
export PATH=$TOOLS/deb/usr/bin:$PATH PYTHONDONTWRITEBYTECODE=1

host_apt() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"; }

install_python() {
  cmp -s grafana/requirements.txt "$VENV/stamp" && return
  rm -rf "$VENV"
  python3 -m venv "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    --requirement grafana/requirements.txt
  cp grafana/requirements.txt "$VENV/stamp"
}

install_servers() {
  local want="$DEBIAN_SUITE ${PACKAGES[*]}"
  [[ $(cat "$TOOLS/deb/stamp" 2>/dev/null) != "$want" ]] || return 0
  # unpack_debs takes its mirror from the host's lists.
  [[ $(apt-get indextargets 'Label: Debian') ]] || host_apt update
  unpack_debs "$DEBIAN_SUITE" "$TOOLS/deb" "${PACKAGES[@]}"
  echo "$want" >"$TOOLS/deb/stamp"
}

generate() { "$VENV/bin/python" grafana/generate.py "$1"; }

check_generator() {
  local folder
  "$VENV/bin/ruff" format --check --no-cache grafana
  "$VENV/bin/ruff" check --no-cache grafana
  "$VENV/bin/mypy" --strict --cache-dir "$TARGET/mypy" grafana
  rm -rf "$TARGET/generated"
  generate "$TARGET/generated"
  for folder in dashboards rules; do
    diff -ru {charts/podpmu,"$TARGET/generated"}/"$folder" || die "run: $0 generate"
  done
}

# An API server apart from the test cluster, with that one's tools.
api() { as_root env LAB_NAME=kubedash "LAB_DIR=$TOOLS/api" tests/lab/cluster.sh "$@"; }

check_queries() {
  local binary
  binary=$(test_binary dashboards)
  # That leaves the operator out. With --tests, the features and so the built crates stay the same.
  cargo build --locked --workspace --bins --tests
  mkdir -p "$TARGET/programs" "$TOOLS/api"
  cc -O1 -Wall -Wextra -Werror -shared -fPIC -o "$TARGET/programs/pmu-shim.so" tests/programs/pmu-shim.c
  as_root env "LAB_DIR=$CLUSTER" tests/lab/cluster.sh install
  ln -sfn "$(realpath "$CLUSTER/tools")" "$TOOLS/api/tools"
  trap 'api down' EXIT
  api down # what a killed run has left
  api up api-only
  api run env TMPDIR=/run "PATH=$PATH:$CLUSTER/tools/bin" "$binary" --ignored --nocapture
}

if ! python3 -c 'import ensurepip' 2>/dev/null; then
  host_apt update
  host_apt install -y --no-install-recommends python3-venv >/dev/null
fi

case ${1:-check} in
  generate)
    install_python
    generate charts/podpmu
    ;;
  check)
    install_servers &
    install_python
    wait $!
    check_generator
    promtool check rules charts/podpmu/rules/podpmu.yaml
    promtool test rules grafana/rules-test.yaml
    check_queries
    ;;
  *) die "usage: $0 [generate]" ;;
esac
