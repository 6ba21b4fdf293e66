{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      # berth's namespace, pod and container labels name the measured container, and must not be replaced.
      honorLabels: true
      # The alerts and the dashboard go by these two.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - action: replace
          replacement: berth
          targetLabel: job
{{- end }}
