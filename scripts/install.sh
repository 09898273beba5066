#!/usr/bin/env bash
# Installs what is missing for each purpose named: rust, build, image, linux-source, lint, kernel,
# screens, fuzz or bench.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# Each argument is COMMAND_OR_FILE:DEBIAN_PACKAGE.
packages() {
  local pair missing=()
  for pair; do
    command -v "${pair%%:*}" >/dev/null || [[ -e ${pair%%:*} ]] || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null ||
    die "install these with your package manager (they are Debian's names): ${missing[*]}"
  say "installing ${missing[*]}"
  as_root apt-get -qq -o DPkg::Lock::Timeout=600 update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
    install -y --no-install-recommends "${missing[@]}" >/dev/null
}

rust() {
  local needed found
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  if ! command -v cargo >/dev/null; then
    packages curl:curl /etc/ssl/certs/ca-certificates.crt:ca-certificates
    say "installing Rust $needed with rustup"
    curl --proto =https -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain "$needed"
  fi
  found=$(cargo --version | cut -d' ' -f2)
  printf '%s\n' "$needed" "$found" | sort -VC ||
    die "Rust $needed or newer is needed, and this is $found. Run: rustup update"
}

linux_source() { packages xz:xz-utils /usr/src/linux-source-6.12.tar.xz:linux-source-6.12; }

# Debian builds perf without --bpf-counters, which the benchmark compares with.
peer() {
  [[ ! -x $CACHE/perf ]] || return 0
  packages flex:flex bison:bison llvm-strip:llvm python3:python3
  linux_source
  say "building perf with BPF counters"
  mkdir -p "$CACHE"
  source_tree=$(mktemp -d "$CACHE/linux.XXXXXX")
  trap 'rm -rf "$source_tree"' EXIT
  tar -xf /usr/src/linux-source-6.12.tar.xz -C "$source_tree" --strip-components=1 --exclude='*/drivers/gpu'
  make -C "$source_tree/tools/perf" -j"$(nproc)" BUILD_BPF_SKEL=1 WERROR=0 \
    NO_{JEVENTS,LIBPYTHON,LIBPERL,LIBTRACEEVENT,SLANG,JVMTI,LIBUNWIND,DWARF,SHELLCHECK}=1 perf \
    >"$CACHE/perf-build.log" 2>&1 || die "perf did not build; see $CACHE/perf-build.log"
  cp "$source_tree/tools/perf/perf" "$CACHE/perf"
}

# The server's package would start a service. Its program is this one, under another name.
redis() {
  packages redis-check-rdb:redis-tools
  mkdir -p "$CACHE"
  ln -sf "$(command -v redis-check-rdb)" "$CACHE/redis-server"
}

for purpose; do
  case $purpose in
    rust) packages cc:gcc /usr/include/stdio.h:libc6-dev; rust ;;
    build)
      packages cc:gcc /usr/include/stdio.h:libc6-dev clang:clang pkg-config:pkg-config \
        /usr/include/libelf.h:libelf-dev /usr/include/zlib.h:zlib1g-dev
      rust
      ;;
    image) packages umoci:umoci /etc/ssl/certs/ca-certificates.crt:ca-certificates ;;
    linux-source) linux_source ;;
    lint) packages shellcheck:shellcheck clang-format:clang-format go:golang-go ;;
    kernel) packages perf:linux-perf unshare:util-linux go:golang-go ;;
    screens) packages tmux:tmux curl:curl chromium:chromium chromedriver:chromium-driver ;;
    fuzz) packages c++:g++ ;;
    bench) redis; peer ;;
    *) die "unknown purpose: $purpose" ;;
  esac
done
