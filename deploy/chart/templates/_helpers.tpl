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

{{- define "berth.nriSocketDir" -}}
{{ .Values.nriSocket | default "/var/run/nri/nri.sock" | dir }}
{{- end }}

{{/* Not empty if nodes publish reports. */}}
{{- define "berth.reports" -}}
{{ if or (.Values.scheduler).enabled (.Values.reports).enabled (.Values.reports).nodeResourceTopology }}true{{ end }}
{{- end }}

{{/* The API version of MutatingAdmissionPolicy, given the root, the value that needs it, and what to do without. */}}
{{- define "berth.mutationApi" -}}
{{- $root := first . }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $root.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
    {{- $api = . }}
  {{- end }}
{{- end }}
{{- if not $api }}
  {{- fail (printf "%s: the cluster does not serve MutatingAdmissionPolicy; turn that on, or leave the list empty and %s in the pods. For `helm template`, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" (index . 1) (index . 2)) }}
{{- end }}
{{- $api }}
{{- end }}

{{/* The part of such a policy that matches new Guaranteed pods in these namespaces. More conditions may follow. */}}
{{- define "berth.pinnablePods" -}}
matchConstraints:
  namespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values: {{ toJson . }}
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
matchConditions:
  - name: not-a-mirror
    expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  - name: no-pod-level-resources
    expression: '!has(object.spec.resources) || !(has(object.spec.resources.limits) || has(object.spec.resources.requests))'
  - name: guaranteed
    expression: >-
      (object.spec.?initContainers.orValue([]) + object.spec.containers).all(c, ["cpu", "memory"].all(name,
        has(c.resources) && has(c.resources.limits) && name in c.resources.limits &&
        (!has(c.resources.requests) || !(name in c.resources.requests) ||
         quantity(c.resources.requests[name]) == quantity(c.resources.limits[name]))))
{{- end }}

{{/* The parts of isolation that these settings turn on, for the node or for a class, between spaces. */}}
{{- define "berth.isolationInUse" -}}
{{- $parts := list }}
{{- range concat (list .) (kindIs "slice" .classes | ternary .classes list) }}
  {{- if and (kindIs "map" .) (kindIs "map" .isolation) }}
    {{- range $part, $value := .isolation }}
      {{- $off := list "" "<nil>" "off" "false" "f" (eq $part "maxWakeLatency" | ternary "" "0") }}
      {{- if and (ne $part "required") (not (has (toString $value | lower) $off)) }}
        {{- $parts = append $parts $part }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $parts | uniq | sortAlpha | join " " }}
{{- end }}
