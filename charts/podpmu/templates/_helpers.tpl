{{/* The name of a component's objects. Takes (list $ "agent"). */}}
{{- define "podpmu.name" -}}
{{- $release := (first .).Release.Name -}}
{{- $prefix := ternary $release (printf "%s-podpmu" $release) (contains "podpmu" $release) -}}
{{- printf "%s-%s" ($prefix | trunc 50 | trimSuffix "-") (last .) -}}
{{- end }}

{{- define "podpmu.selector" -}}
app.kubernetes.io/name: podpmu
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "podpmu.metadata" -}}
name: {{ include "podpmu.name" . }}
labels:
  {{- include "podpmu.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A component's ServiceAccount, bound to its ClusterRole. */}}
{{- define "podpmu.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podpmu.metadata" . | nindent 2 }}
  namespace: {{ (first .).Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podpmu.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "podpmu.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "podpmu.name" . }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "podpmu.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes a component's values. */}}
{{- define "podpmu.placement" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- end }}

{{- define "podpmu.otlpEnv" -}}
{{- $example := "For example: --set otlp.endpoint=http://otel-collector.monitoring:4317" -}}
{{- $endpoint := required (print "otlp.endpoint must name an OpenTelemetry Collector. " $example) .endpoint -}}
{{- if and $endpoint (not (regexMatch "^(?i)https?://[^/]" $endpoint)) -}}
{{- fail (print "otlp.endpoint must start with http://, or with https:// for TLS. " $example) -}}
{{- end -}}
- name: NODE_IP
  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: {{ $endpoint | quote }}
- name: OTEL_EXPORTER_OTLP_PROTOCOL
  value: {{ .protocol | quote }}
- name: OTEL_EXPORTER_OTLP_COMPRESSION
  value: {{ .compression | quote }}
- name: OTEL_EXPORTER_OTLP_TIMEOUT
  value: {{ int .timeoutMillis | quote }}
{{- if .headersSecret.name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom: {secretKeyRef: {{ toJson .headersSecret }}}
{{- end }}
{{- if and (or .tls.caSecret .tls.clientSecret) (hasPrefix "http:" (lower $endpoint)) }}
{{- fail "otlp.tls is set, but otlp.endpoint starts with http://. Use https://." }}
{{- end }}
{{- if .tls.caSecret }}
- name: OTEL_EXPORTER_OTLP_CERTIFICATE
  value: /tls/ca/ca.crt
{{- end }}
{{- if .tls.clientSecret }}
- name: OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE
  value: /tls/client/tls.crt
- name: OTEL_EXPORTER_OTLP_CLIENT_KEY
  value: /tls/client/tls.key
{{- end }}
{{- end }}
