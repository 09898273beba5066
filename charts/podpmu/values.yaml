image:
  repository: localhost/podpmu
  tag: dev
  pullPolicy: IfNotPresent
# As in a pod: [{name: SECRET}].
imagePullSecrets: []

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

# Adds the set contention to the default policy: how long each container waits for a CPU, and for whom.
contention:
  enabled: false

# What the ProfilingPolicies of one namespace get together. Cluster policies have no ceilings.
tenants:
  # Lets the roles edit and admin write ProfilingPolicies, and view read them.
  aggregateRoles: true
  # A shorter interval is raised to this.
  minInterval: 5s
  # On each node. A set counts as its members.
  maxEvents: 16
  maxRmids: 4
  # Samples a second on each CPU, for all their sampling together. 0 allows none.
  maxSamplingFrequency: 200
  # Whether they may use uncore.sets, which count whole sockets.
  uncore: false
  # In the whole cluster.
  maxSeries: 50000
  maxPolicies: 20

# Lets policies use rdt. For that the agent sees the host's processes, has the capability
# DAC_OVERRIDE, and can write below the host's /sys/fs.
rdt:
  enabled: true

# Lets policies use sampling, loadLatency and regions. For that the agent sees the host's processes,
# and has the capabilities SYS_PTRACE, DAC_READ_SEARCH, SYSLOG and IPC_LOCK. Unless `enabled` is set
# here it follows rdt.enabled, so whoever hides the host's processes there keeps them hidden.
profiling: {}

# Lets cluster policies count tracepoints and the set kernel. For that the agent reads tracefs.
tracepoints:
  enabled: true

# A ConfigMap for each dashboard, which Grafana's sidecar loads.
dashboards:
  enabled: true
  # Where the sidecar looks. Empty means the release's namespace.
  namespace: ""
  # What it looks for. Empty means grafana_dashboard: "1".
  labels: {}
  # For example its folder annotation: {grafana_folder: podpmu}.
  annotations: {}

# The alerts and recording rules. It takes the Prometheus Operator's CRDs.
prometheusRule:
  enabled: false
  # Empty means the release's namespace.
  namespace: ""
  # What your Prometheus's ruleSelector asks for, as in {release: kube-prometheus-stack}.
  labels: {}

# Adds the agent's SecurityContextConstraints. See values-openshift.yaml.
openshift:
  enabled: false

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
  # Above this share of a node's CPU the agent counts for part of the time, and scales up. 100 means never.
  overheadBudgetPercent: 1
  # One socket's memory bandwidth in GB/s, for nodes without the annotation podpmu.io/peak-memory-bandwidth.
  peakMemoryBandwidth: null
  # At its start the agent drops those that its node does not need.
  capabilities:
    - PERFMON # to open perf events
    - BPF # to load the programs that share the counters out
    - SYS_ADMIN # Debian and Ubuntu refuse perf events without it, and recent kernels regions
  # These three are as in a container's securityContext. Empty means the runtime's default.
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {}
  appArmorProfile: {}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    # BPF maps count towards this. They grow with CPUs, containers and events.
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations:
    - operator: Exists
  # Without one, a full node gets no agent. With one, it may evict a pod to make room.
  priorityClassName: ""
  podAnnotations: {}
  env: []

operator:
  # One leads, and the others stand by. With more than one there is a disruption budget.
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  env: []
