{{- $operator := list . "operator" -}}
{{ include "podpmu.account" $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
rules:
  # To match namespace and node selectors. It asks for the metadata only.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # To read the policies.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies, clusterprofilingpolicies]
    verbs: [list, watch]
  # To keep one for each node that has an agent, and to read the agent's report in it.
  - apiGroups: [podpmu.io]
    resources: [profilingnodes]
    verbs: [list, watch, create, delete]
  # To sum those reports up.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies/status, clusterprofilingpolicies/status]
    verbs: [patch]
  # To tell of changes, in the policy's own namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To compile the policies.
  - apiGroups: [podpmu.io]
    resources: [profilingagentconfigs]
    verbs: [list, watch, create, update, delete]
  # To keep the default policy. RBAC cannot limit create to one name.
  - apiGroups: [podpmu.io]
    resources: [clusterprofilingpolicies]
    verbs: [create]
  - apiGroups: [podpmu.io]
    resources: [clusterprofilingpolicies]
    resourceNames: [podpmu-default]
    verbs: [update, delete]
  # To make this role the owner of what it creates, so that an uninstall removes that too.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ include "podpmu.name" $operator }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  # To know which nodes have a working agent.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To know how many should have one.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # To elect a leader.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "podpmu.name" $operator }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "podpmu.name" $operator }}
subjects:
  - kind: ServiceAccount
    name: {{ include "podpmu.name" $operator }}
    namespace: {{ .Release.Namespace | quote }}
