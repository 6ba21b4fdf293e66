{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  # No pool's ConfigMap can have a dot in its name.
  name: berth.dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  berth.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
