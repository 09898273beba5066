#!/usr/bin/env bash
# Counts two sample workloads, in cgroups made for the purpose, and removes them again.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
((EUID == 0)) || { say "perf events and cgroups need root"; as_root scripts/demo.sh; exit; }

for hierarchy in /sys/fs/cgroup/perf_event /sys/fs/cgroup/unified /sys/fs/cgroup; do
  [[ ! -e $hierarchy/cgroup.procs ]] || break
done
root=$hierarchy/podpmu-demo-$$
[[ -w $hierarchy/cgroup.procs ]] || die "cannot create cgroups in $hierarchy. Run this on the host, not in a container."

workloads=()
clean_up() {
  kill "${workloads[@]}" 2>/dev/null || true
  wait
  # The last of the short processes may still be on its way out.
  for _ in {1..50}; do
    if find "$root" -depth -type d -delete 2>/dev/null; then return; fi
    sleep 0.1
  done
  say "could not remove $root"
}
mkdir "$root"
trap clean_up EXIT

# start NAME COMMAND: repeats the command in a cgroup of that name, for as long as this script lives.
start() {
  mkdir "$root/$1"
  (
    echo "$BASHPID" >"$root/$1/cgroup.procs"
    while kill -0 $$ 2>/dev/null; do "${@:2}"; done
  ) &
  workloads+=($!)
}
start spinner true
start forker sleep 0.01

echo "spinner loops on one CPU; forker starts a short process about 100 times a second."
echo
"$TARGET/release/podpmu-agent" run --policy examples/every-second.yaml --cgroup-root "$root" --output table --count 4
