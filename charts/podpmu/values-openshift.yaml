# For OpenShift 4.18 or newer. Written from its documentation and source; it has not been run there.
# A project's node selector would keep the agent off some nodes, so clear it first:
#   oc annotate namespace podpmu openshift.io/node-selector=
openshift:
  enabled: true
agent:
  # container_t may not open perf events, load BPF programs or read tracefs.
  seLinuxOptions: {type: spc_t}
  # Some of CRI-O's seccomp profiles allow perf_event_open only with PERFMON and SYS_ADMIN together.
  capabilities: [PERFMON, BPF, SYS_ADMIN]
