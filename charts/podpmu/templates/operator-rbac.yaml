{{- $operator := list . "operator" -}}
{{ include "podpmu.account" $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
rules:
  # To resolve namespace selectors.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To read the policies and the nodes' reports.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies, clusterprofilingpolicies, profilingnodes]
    verbs: [list, watch]
  # To sum those reports up.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies/status, clusterprofilingpolicies/status]
    verbs: [patch]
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
