{{- if (.Values.openshift).scc -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: berth
  labels:
    {{- include "berth.labels" . | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:berth
  - system:serviceaccount:{{ .Release.Namespace }}:berth-gate
  - system:serviceaccount:{{ .Release.Namespace }}:berth-scheduler
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: {{ .Values.strict | default false }}
allowHostPorts: {{ .Values.strict | default false }}
# berth's pods keep the host's PIDs for one upgrade after isolation.hostPID is turned off.
allowHostPID: true
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
# Only isolation asks for more than the first.
allowedCapabilities: [PERFMON, SYS_ADMIN, DAC_OVERRIDE, SYS_NICE]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: ["*"]
volumes: [configMap, hostPath, projected]
{{- end }}
