{{- $agent := list . "agent" -}}
{{- $secrets := dict "ca" .Values.otlp.tls.caSecret "client" .Values.otlp.tls.clientSecret -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      {{- include "podpmu.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "podpmu.selector" $agent | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podpmu.name" $agent }}
      enableServiceLinks: false
      # resctrl takes the IDs of threads.
      hostPID: {{ .Values.rdt.enabled }}
      {{- include "podpmu.placement" .Values.agent | nindent 6 }}
      containers:
        - name: agent
          {{- include "podpmu.image" . | nindent 10 }}
          command: [podpmu-agent]
          args:
            - run
            - --cgroup-root=/host/cgroup
            {{- with .Values.agent.peakMemoryBandwidth }}
            - {{ print "--peak-memory-bandwidth=" . | quote }}
            {{- end }}
            - {{ print "--backend=" .Values.agent.backend | quote }}
            - {{ print "--max-hardware-events=" (int .Values.agent.maxHardwareEvents) | quote }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            {{- with .Values.podLabels }}
            - {{ print "--pod-labels=" (join "," .) | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if .Values.rdt.enabled }}
            - {name: PODPMU_RESCTRL_ROOT, value: /host/sys-fs/resctrl}
            {{- end }}
            {{- include "podpmu.otlpEnv" .Values.otlp | nindent 12 }}
            {{- with .Values.clusterName }}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: {{ print "k8s.cluster.name=" . | quote }}
            {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # resctrl's folder of groups has the mode 0555, even for root.
              add: {{ concat .Values.agent.capabilities (ternary (list "DAC_OVERRIDE") (list) .Values.rdt.enabled) | uniq | toJson }}
          volumeMounts:
            {{- if .Values.rdt.enabled }}
            # /sys/fs/resctrl itself exists only on some nodes, and AppArmor denies writes to that path.
            - {name: sysfs, mountPath: /host/sys-fs}
            # These hide what is mounted beside it.
            - {name: nothing, mountPath: /host/sys-fs/cgroup, readOnly: true}
            - {name: nothing, mountPath: /host/sys-fs/bpf, readOnly: true}
            {{- end }}
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              # On v1 and hybrid hosts each hierarchy is a mount of its own.
              recursiveReadOnly: IfPossible
            # For the IDs of tracepoints.
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /tls/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- if .Values.rdt.enabled }}
        - name: sysfs
          hostPath: {path: /sys/fs, type: Directory}
        - {name: nothing, emptyDir: {}}
        {{- end }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
