{{- range $name, $pool := include "berth.pools" . | fromYaml }}
{{- /*
Only an empty file takes berth back to its defaults: when settings are removed, and when a node leaves a pool.
A ConfigMap that is not Helm's is left alone.
*/}}
{{- $present := lookup "v1" "ConfigMap" $.Release.Namespace $name }}
{{- $isOwn := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present) $.Release.Name }}
{{- if or $pool.settings $isOwn (and $.Values.pools (not $present)) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
data:
  {{- with $pool.settings }}
  config.yaml: |
    {{- toYaml . | nindent 4 }}
  {{- else }}
  config.yaml: ""
  {{- end }}
{{- end }}
{{- end }}
