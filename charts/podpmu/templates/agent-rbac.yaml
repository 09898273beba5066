{{- $agent := list . "agent" -}}
{{ include "podpmu.account" $agent }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
rules:
  # To name its node's containers, and to match selectors against them and the node.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # To learn what to measure.
  - apiGroups: [podpmu.io]
    resources: [profilingagentconfigs]
    verbs: [list, watch]
    # To see whether its node's report is up to date.
  - apiGroups: [podpmu.io]
    resources: [profilingnodes]
    verbs: [list, watch]
  # To write that report. The admission policy below keeps it to its own node's.
  - apiGroups: [podpmu.io]
    resources: [profilingnodes/status]
    verbs: [update]
  {{- if .Values.openshift.enabled }}
  # To run with its capabilities and host paths.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ include "podpmu.name" $agent }}]
    verbs: [use]
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [podpmu.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [profilingnodes, profilingnodes/status]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "podpmu.name" $agent }}"
  validations:
    # The API server puts the pod's node into its token.
    - expression: request.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may write only the ProfilingNode of the node that it runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
spec:
  policyName: {{ include "podpmu.name" $agent }}
  validationActions: [Deny]
