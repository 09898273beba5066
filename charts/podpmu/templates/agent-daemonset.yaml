{{- $agent := list . "agent" -}}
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
    {{- include "podpmu.pod" $agent | nindent 4 }}
      hostPID: {{ include "podpmu.hostPID" . }}
      containers:
        -
          {{- include "podpmu.container" $agent | nindent 10 }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if .Values.rdt.enabled }}
            - {name: PODPMU_RESCTRL_ROOT, value: /host/sys-fs/resctrl}
            {{- end }}
          args:
            - run
            - --cgroup-root=/host/cgroup
            - --probe-address=$(POD_IP)
            - --serve-kubectl={{ .Release.Namespace }}/$(POD_NAME)
            {{- with .Values.agent.peakMemoryBandwidth }}
            - {{ print "--peak-memory-bandwidth=" . | quote }}
            {{- end }}
            {{- with .Values.agent.overheadBudgetPercent }}
            - {{ print "--overhead-budget=" . | quote }}
            {{- end }}
            - {{ print "--backend=" .Values.agent.backend | quote }}
            - {{ print "--max-hardware-events=" (int .Values.agent.maxHardwareEvents) | quote }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            {{- with .Values.podLabels }}
            - {{ print "--pod-labels=" (join "," .) | quote }}
            {{- end }}
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            {{- range $key, $value := pick .Values.agent "seccompProfile" "seLinuxOptions" "appArmorProfile" }}
            {{- if $value }}
            {{ $key }}: {{ toJson $value }}
            {{- end }}
            {{- end }}
            capabilities:
              drop: [ALL]
              add: {{ include "podpmu.capabilities" . }}
          volumeMounts:
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              # On v1 and hybrid hosts each hierarchy is a mount of its own.
              recursiveReadOnly: IfPossible
            {{- if .Values.rdt.enabled }}
            # /sys/fs/resctrl itself exists only on some nodes, and AppArmor denies writes to that path.
            - {name: sysfs, mountPath: /host/sys-fs}
            # These hide what is mounted beside it.
            - {name: nothing, mountPath: /host/sys-fs/cgroup, readOnly: true}
            - {name: nothing, mountPath: /host/sys-fs/bpf, readOnly: true}
            {{- end }}
            {{- if .Values.tracepoints.enabled }}
            # For the IDs of tracepoints.
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            {{- end }}
            {{- include "podpmu.tls" (list . "mounts") | indent 12 }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if .Values.rdt.enabled }}
        - name: sysfs
          hostPath: {path: /sys/fs, type: Directory}
        - {name: nothing, emptyDir: {}}
        {{- end }}
        {{- if .Values.tracepoints.enabled }}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        {{- end }}
        {{- include "podpmu.tls" (list . "volumes") | indent 8 }}
