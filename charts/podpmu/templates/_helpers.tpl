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

{{/* What both components' pod templates begin with. It ends inside the spec. */}}
{{- define "podpmu.pod" -}}
{{- $values := get (first .).Values (last .) -}}
metadata:
  labels:
    {{- include "podpmu.selector" . | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  serviceAccountName: {{ include "podpmu.name" . }}
  enableServiceLinks: false
  {{- with (first .).Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- range $key, $value := pick $values "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* What both components' containers have. It ends inside the env. */}}
{{- define "podpmu.container" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
name: {{ last . }}
image: {{ printf "%s:%s" $root.Values.image.repository (toString $root.Values.image.tag) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [podpmu-{{ last . }}]
resources: {{ toJson $values.resources }}
ports:
  - {name: probes, containerPort: 8081}
# It is ready for good once it has caught up with the API server. The probes are patient, since a
# restart starts all totals anew.
startupProbe:
  httpGet: {path: /readyz, port: probes}
  periodSeconds: 1
  failureThreshold: 86400
readinessProbe:
  httpGet: {path: /readyz, port: probes}
  timeoutSeconds: 10
livenessProbe:
  httpGet: {path: /livez, port: probes}
  periodSeconds: 60
  timeoutSeconds: 10
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- include "podpmu.otlpEnv" $root.Values.otlp | nindent 2 }}
  {{- with $root.Values.clusterName }}
  - name: OTEL_RESOURCE_ATTRIBUTES
    value: {{ print "k8s.cluster.name=" . | quote }}
  {{- end }}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The Secrets with certificates. Takes (list $ "mounts") or (list $ "volumes"). */}}
{{- define "podpmu.tls" -}}
{{- $tls := (first .).Values.otlp.tls -}}
{{- $wanted := last . -}}
{{- range $name, $secret := dict "ca" $tls.caSecret "client" $tls.clientSecret }}
{{- if and $secret (eq $wanted "mounts") }}
- {name: {{ $name }}, mountPath: /tls/{{ $name }}, readOnly: true}
{{- else if $secret }}
- {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- end }}
{{- end }}

{{- define "podpmu.capabilities" -}}
{{- /* resctrl's folder of groups has the mode 0555, even for root. */ -}}
{{- $rdt := ternary (list "DAC_OVERRIDE") (list) .Values.rdt.enabled -}}
{{- $profiling := ternary (list "SYS_PTRACE" "DAC_READ_SEARCH" "SYSLOG" "IPC_LOCK") (list) (dig "profiling" "enabled" .Values.rdt.enabled .Values.AsMap) -}}
{{ concat .Values.agent.capabilities $rdt $profiling | uniq | toJson }}
{{- end }}

{{- /* resctrl takes the IDs of threads, and a profile's names are found by the IDs of processes. */ -}}
{{- define "podpmu.hostPID" -}}
{{ or .Values.rdt.enabled (dig "profiling" "enabled" false .Values.AsMap) }}
{{- end }}

{{/* The default policy's spec, as JSON. */}}
{{- define "podpmu.defaultPolicy" -}}
{{- $spec := omit .Values.defaultPolicy "enabled" | deepCopy -}}
{{- if dig "contention" "enabled" false .Values.AsMap -}}
{{- $counters := $spec.counters | default dict -}}
{{- $implied := ternary (list "os" "ipc") (list) (empty (or $counters.events $counters.custom)) -}}
{{- $sets := ternary $counters.sets $implied (kindIs "slice" $counters.sets) -}}
{{- $_ := set $spec "counters" (set $counters "sets" (append $sets "contention" | uniq)) -}}
{{- end -}}
{{ toJson $spec }}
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
