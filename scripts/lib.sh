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
