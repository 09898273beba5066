{{- if .Values.openshift.enabled -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- include "podpmu.metadata" (list . "agent") | nindent 2 }}
priority: 0
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowHostPID: {{ include "podpmu.hostPID" . }}
allowHostDirVolumePlugin: true
volumes: [emptyDir, hostPath, projected, secret]
readOnlyRootFilesystem: true
allowedCapabilities: {{ include "podpmu.capabilities" . }}
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
seccompProfiles: ["*"]
runAsUser: {type: RunAsAny}
# MustRunAs would also fix the level, which OpenShift chooses for each namespace.
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- end }}
