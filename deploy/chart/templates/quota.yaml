{{- $scheduler := .Values.scheduler | default dict }}
{{- $classes := list }}
{{- range list "system-node-critical" "system-cluster-critical" }}
  {{- if or (eq . (toString $.Values.priorityClassName)) (and $scheduler.enabled (eq . (toString $scheduler.priorityClassName))) }}
    {{- $classes = append $classes . }}
  {{- end }}
{{- end }}
{{- with and (ne (toString .Values.resourceQuota) "false") $classes -}}
# GKE admits pods of these classes only in a namespace that has such a quota. It is no real limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: {{ toJson . }}
{{- end }}
