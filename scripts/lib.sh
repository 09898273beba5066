# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/podpmu
export TARGET=${CARGO_TARGET_DIR:-$PWD/target}
export PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

say() { echo "podpmu: $*" >&2; }
die() { say "$*"; exit 1; }

can_be_root() { ((EUID == 0)) || command -v sudo >/dev/null; }

as_root() {
  can_be_root || die "this step needs root, and sudo is not installed: $*"
  if ((EUID == 0)); then "$@"; else sudo --preserve-env env "PATH=$PATH" "$@"; fi
}

# Picks a test target's binary out of cargo's JSON messages.
executable_named() { sed -n 's|.*"executable":"\([^"]*/deps/'"$1"'-[^"]*\)".*|\1|p'; }

# Prints the path of a test target's binary, so that root can run it without cargo.
test_binary() {
  cargo test --locked --workspace --no-run --message-format=json-render-diagnostics | executable_named "$1"
}

# The release build, and the tests' programs that measure it.
build_harness() {
  scripts/install.sh build
  # Apart, so that the harness's features do not reach the agent that is measured.
  cargo build --locked --release --package podpmu-agent --package podpmu-operator
  cargo build --locked --package podpmu-tests --bins
}
