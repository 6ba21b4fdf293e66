{{/* Names do not depend on the release, since a node has room for only one berth. */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
{{- end }}

{{/*
The pools as a YAML map, by the name of their DaemonSet and ConfigMap. Each has its `pool` name, its merged
`settings`, and the `operator` and `values` that select its nodes. A label has one value or none, so disjoint
`In` sets and a `NotIn` of them all match every node exactly once.
*/}}
{{- define "berth.pools" -}}
{{- if and .Values.pools (not .Values.poolLabel) }}
  {{- fail "pools: set poolLabel to the node label whose values they list" }}
{{- end }}
{{- $common := .Values.settings | default dict }}
{{- $pools := dict }}
{{- $owners := dict }}
{{- range $name, $pool := .Values.pools }}
  {{- if eq $name "default" }}
    {{- fail "pools.default: that name is for the nodes in no pool; choose another, or use `settings`" }}
  {{- end }}
  {{- if and (eq $name "gate") $.Values.strict }}
    {{- fail "pools.gate: strict mode's DaemonSet has the name berth-gate; choose another for the pool" }}
  {{- end }}
  {{- range $pool.values }}
    {{- if hasKey $owners . }}
      {{- fail (printf "pools: %s and %s overlap, as both list %q; keep it in one" (get $owners .) $name .) }}
    {{- end }}
    {{- $_ := set $owners . $name }}
  {{- end }}
  {{- $settings := mergeOverwrite (deepCopy $common) ($pool.settings | default dict) }}
  {{- $entry := dict "pool" $name "settings" $settings "operator" "In" "values" $pool.values }}
  {{- $_ := set $pools (print "berth-" $name) $entry }}
{{- end }}
{{- $rest := dict "pool" "default" "settings" $common "operator" "NotIn" "values" (keys $owners | sortAlpha) }}
{{- set $pools "berth" $rest | toYaml }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out the defaults of values that the old chart lacked. */}}
{{- define "berth.nriPluginDir" -}}
{{ .Values.nriPluginDir | default "/opt/nri/plugins" | clean | quote }}
{{- end }}
