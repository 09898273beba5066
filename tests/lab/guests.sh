#!/usr/bin/env bash
# guests.sh [PATTERN | --build]: builds the guest tests for both architectures, and runs each in its guests.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
export GUEST_STATE_DIR=$CACHE/guests
pattern=${1:-}

# rustup may have no arm64 library to give, so this builds the standard library too.
build_for_arm64() {
  local rust=$GUEST_STATE_DIR/rust sysroot=$GUEST_STATE_DIR/sysroot-arm64 version
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
  [[ $("$rust/bin/rustc" --version 2>/dev/null) == "rustc $version "* ]] ||
    micromamba create -qy -p "$rust" --override-channels -c conda-forge --no-deps \
      {rust,rust-src,rust-std-x86_64-unknown-linux-gnu}="$version" >&2
  local libraries="-L$sysroot/usr/lib/aarch64-linux-gnu"
  PATH=$rust/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$TARGET/arm64 \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-C target-feature=+crt-static $libraries" \
    CFLAGS_aarch64_unknown_linux_gnu="-O1 -I$sysroot/usr/include $libraries" \
    cargo build --locked -Zbuild-std --target aarch64-unknown-linux-gnu \
    --package podpmu-agent --package podpmu-tests --bin podpmu-agent --bin workload --test guest \
    --message-format=json-render-diagnostics | executable_named guest
}

as_root tests/lab/guest.sh install
declare -A binary=([amd64]=$(test_binary guest) [arm64]=$(build_for_arm64))
loop=$TARGET/arm64/loop
aarch64-linux-gnu-gcc -nostdlib -static -Wa,--fatal-warnings -o "$loop" tests/lab/loop.S
[[ $pattern != --build ]] || exit 0

# guest ARCH TESTS [OPTION...]: the tests are libtest's arguments, the options guest.sh's.
guest() {
  local arch=$1 tests folder log=$TARGET/guest-$BASHPID.log
  [[ $* == *"$pattern"* ]] || return 0
  say "guest $*, after $SECONDS s"
  read -ra tests <<<"$2"
  folder=$(dirname "${binary[$arch]}")/..
  as_root tests/lab/guest.sh run --arch "$arch" "${@:3}" --timeout 600 \
    --copy "$folder/podpmu-agent" --copy "$folder/workload" --copy "$loop" \
    -- "${binary[$arch]}" --ignored --test-threads=1 --nocapture "${tests[@]}" | tee "$log"
  grep -q '^test result: ok. [1-9]' "$log" || die "that guest ran no test"
  rm "$log"
}

# Their clocks go by their instructions, so they can share the host.
guest arm64 'pmu:: --skip without_the_helper --skip two_cycles' --cpus 1 &
guest arm64 profiling:: --cpus 1
guest arm64 two_cycles --cpus 1 --icount 1
guest arm64 without_the_helper --cpus 1 --kernel 6.12.122
wait $!
guest arm64 many_cpus --cpus 64 --memory 2048 --icount off --kernel 6.12.122
guest amd64 'kernels:: hotplug a_region throttling contention::' --cpus 4 --kernel 5.10
guest amd64 'kernels::both a_region contention::' --cgroup v1
guest amd64 'numa:: clock::' --numa
# The clock's watchdog would interrupt every CPU by itself.
guest amd64 isolated --append 'nohz_full=1 isolcpus=1 tsc=reliable'
guest amd64 'kernels::both hotplug contention::' --cpus 4 --kernel 6.12.122
