{{- if .Values.alerts.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
