# The defaults name the image that `make image` builds.
image:
  repository: localhost/podpmu
  tag: dev
  pullPolicy: IfNotPresent

otlp:
  # Required. A Service, as in http://otel-collector.monitoring:4317, or a Collector on each node,
  # as in http://$(NODE_IP):4317. On IPv6 write http://[$(NODE_IP)]:4317. Use https:// for TLS.
  endpoint: ""
  # grpc or http/protobuf. Empty means grpc on port 4317, and http/protobuf on any other.
  protocol: ""
  # gzip or none.
  compression: none
  timeoutMillis: 10000
  # A Secret whose key holds headers, written as name=value,name=value.
  headersSecret:
    name: ""
    key: headers
  tls:
    # A Secret whose ca.crt is trusted in place of the public authorities.
    caSecret: ""
    # A Secret with tls.crt and tls.key, for mutual TLS.
    clientSecret: ""

# The operator keeps the ClusterProfilingPolicy podpmu-default. Every key here but `enabled` goes
# into its spec, so podSelector, namespaceSelector and the other fields work too.
defaultPolicy:
  enabled: true
  interval: 30s
  counters:
    sets: [os, ipc]

# Lets policies use rdt. For that the agent sees the host's processes, has the capability
# DAC_OVERRIDE, and can write below the host's /sys/fs.
rdt:
  enabled: true

# Exported as k8s.cluster.name.
clusterName: ""
# Pod labels to export, each as k8s.pod.label.<key>.
podLabels: []
# error, warn, info, debug or trace.
logLevel: info

agent:
  # auto, bpf or cgroup.
  backend: auto
  # The most hardware events that all policies together get on a node, up to 64. They take turns at
  # about six counters, so each one more thins out the others.
  maxHardwareEvents: 32
  # One socket's memory bandwidth in GB/s, for nodes without the annotation podpmu.io/peak-memory-bandwidth.
  peakMemoryBandwidth: null
  capabilities:
    - PERFMON # open perf events
    - BPF # load the programs that share the counters out
    # Debian and Ubuntu refuse perf events without it. On other nodes the agent drops it at start.
    - SYS_ADMIN
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    # BPF maps count towards this. They grow with CPUs, containers and events.
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists

operator:
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
