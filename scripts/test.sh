#!/usr/bin/env bash
# Runs the tiers named, or all. A tier that cannot run here says why; under CI that is a failure.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

ALL_TIERS=(lint unit tables samples chart kernel dashboards cluster guests)
export LAB_DIR=${LAB_DIR:-$CACHE/cluster}
skipped=()

skip() {
  [[ -z ${CI:-} ]] || die "the $tier tier cannot run: $1"
  skipped+=("$tier: $1")
}

can_have_lab_tools() {
  if ! can_be_root || ! command -v micromamba >/dev/null || ! grep -qx ID=debian /etc/os-release; then
    skip "its tools need Debian, root or sudo, and micromamba"
    return 1
  fi
}

has_lab_tools() {
  can_have_lab_tools || return 1
  as_root tests/lab/cluster.sh install || die "the cluster's tools did not install"
}

tier_lint() {
  scripts/install.sh lint fuzz
  cargo fmt --all --check
  cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
  shellcheck --external-sources .ci/run {scripts,image,tests/lab,tests/programs}/*.sh
  clang-format --dry-run --Werror node-agent/pmu/src/bpf/programs/* tests/programs/*.c
  rustfmt --check --edition 2024 tests/programs/*.rs
  clippy-driver --edition 2024 --deny warnings --emit metadata --out-dir "$TARGET" tests/programs/split.rs
  gofmt -d tests/programs | diff /dev/null -
  GOCACHE=$CACHE/go-build go vet tests/programs/split.go
}

tier_unit() { cargo test --locked --workspace; }

tier_tables() {
  if [[ -z ${LINUX_SOURCE:-} ]] && ! { can_be_root && grep -qx ID=debian /etc/os-release; }; then
    skip "it needs Debian and root or sudo, or an archive of Linux in LINUX_SOURCE"
    return
  fi
  scripts/event-tables.sh "$CACHE/events"
  PODPMU_EVENT_TABLES=$CACHE/events cargo test --locked --workspace --lib -- --ignored --skip capture
}

tier_samples() {
  if [[ -z ${PODPMU_SAMPLES:-} ]]; then
    skip "PODPMU_SAMPLES names no folder of captures from other machines"
    return
  fi
  "$(test_binary samples)" --ignored
  "$(test_binary pmu_trees)" --ignored
  scripts/install.sh kernel
  "$(test_binary recordings)" --ignored
  cargo test --locked --workspace --lib -- --ignored capture
  as_root "$(test_binary kernel)" --ignored capture
}

tier_chart() {
  has_lab_tools || return 0
  local helm values
  for helm in "$LAB_DIR"/tools/bin/helm{,3}; do
    for values in charts/podpmu/values*.yaml; do
      "$helm" lint --quiet --strict charts/podpmu -f "$values" --set otlp.endpoint=http://collector:4317
    done
  done
  "$LAB_DIR/tools/bin/actionlint" .github/workflows/*
  PATH=$LAB_DIR/tools/bin:$PATH "$(test_binary chart)" --ignored
}

tier_kernel() {
  if ! can_be_root || [[ ! -e /sys/kernel/btf/vmlinux || ! -e /dev/fuse || $(uname -m) != x86_64 ]]; then
    skip "it needs root or sudo, and an x86-64 kernel with BTF and FUSE"
    return
  fi
  scripts/install.sh kernel
  tests/programs/build.sh
  as_root "$(test_binary kernel)" --ignored --test-threads=1 --skip capture
}

tier_dashboards() {
  if [[ ! -d /sys/fs/cgroup/unified || ! -e /sys/kernel/btf/vmlinux || ! -e /dev/fuse || $(uname -m) != x86_64 ]]; then
    skip "it needs an x86-64 kernel with BTF, FUSE and hybrid cgroups"
    return
  fi
  has_lab_tools || return 0
  tests/lab/dashboards.sh
}

tier_cluster() {
  if [[ ! -d /sys/fs/cgroup/unified ]]; then
    skip "the test cluster needs a host with hybrid cgroups"
    return
  fi
  has_lab_tools || return 0
  local binary
  binary=$(test_binary cluster)
  # That leaves out the programs that have no tests beside them.
  cargo build --locked --workspace --bins --tests
  scripts/install.sh image kernel screens
  # The build that the other tiers have made, since a release build would take eight minutes more.
  image/pack.sh "$TARGET/debug" "$TARGET/image/test.tar"
  # The kernel tier has Debian's Go. This one lays its tables out in the newer way.
  GO=$LAB_DIR/tools/conda/bin/go tests/programs/build.sh
  trap 'as_root tests/lab/cluster.sh down' EXIT
  as_root tests/lab/cluster.sh up
  as_root tests/lab/cluster.sh load-image "$TARGET/image/test.tar"
  # These tests mostly wait, so the guests' build gets the idle time. Their tier tells if it fails.
  if [[ " ${tiers[*]} " == *" cluster guests "* ]]; then
    chrt --idle 0 tests/lab/guests.sh --build >/dev/null 2>&1 &
  fi
  as_root tests/lab/cluster.sh run "$binary" --ignored --test-threads=1
  wait
  as_root tests/lab/cluster.sh down
}

tier_guests() {
  if [[ $(uname -m) != x86_64 ]] || ! grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    skip "the guests are put together on x86-64 Debian 12"
    return
  fi
  can_have_lab_tools || return 0
  tests/lab/guests.sh
}

(($#)) || set -- "${ALL_TIERS[@]}"
tiers=("$@")
scripts/install.sh build
for tier; do
  [[ " ${ALL_TIERS[*]} " == *" $tier "* ]] || die "no tier is named $tier; there are: ${ALL_TIERS[*]}"
  say "tier $tier, after $SECONDS s"
  "tier_$tier"
done
for line in "${skipped[@]}"; do say "NOT RUN: $line"; done
say "passed in $SECONDS s"
