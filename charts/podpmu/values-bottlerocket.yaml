# For Bottlerocket. Written from its documentation and source; it has not been run there.
agent:
  # Its kernel.perf_event_paranoid is 2, at which these are enough.
  capabilities: [PERFMON, BPF]
  # Its SELinux policy lets the ordinary container_t use perf events and BPF. Do not name spc_t,
  # which there stands for the privileged control_t.
  seLinuxOptions: {}
