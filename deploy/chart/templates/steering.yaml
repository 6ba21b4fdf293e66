{{- $steering := .Values.steering | default dict }}
{{- if and $steering.namespaces (not $steering.enabled) }}
  {{- fail "steering.namespaces: their pods would ask for a resource that no node has; set steering.enabled" }}
{{- end }}
{{- if $steering.namespaces }}
{{- $api := include "berth.mutationApi" (list . "steering.namespaces" "ask for berth.dev/cpu") }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: berth-steering
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  # A pod that is not steered may still run. One that is refused cannot.
  failurePolicy: Ignore
  # A webhook may add the devices, as SR-IOV's network resources injector does.
  reinvocationPolicy: IfNeeded
  {{- include "berth.pinnablePods" $steering.namespaces | nindent 2 }}
  variables:
    - name: init
      expression: object.spec.?initContainers.orValue([])
    - name: all
      expression: variables.init + object.spec.containers
    - name: withDevices
      expression: >-
        variables.all.filter(c, c.resources.limits.exists(name,
        {{- if $steering.resources }} name in {{ toJson $steering.resources }}
        {{- else }} name.contains("/") && !name.contains("kubernetes.io/") && name != "berth.dev/cpu"
        {{- end }} && quantity(c.resources.limits[name]).isGreaterThan(quantity("0")))).map(c, c.name)
    - name: pinned
      expression: >-
        (variables.init.filter(c, c.?restartPolicy.orValue("") == "Always") + object.spec.containers).filter(c,
          quantity(c.resources.limits["cpu"]).isInteger() && quantity(c.resources.limits["cpu"]).asInteger() > 0)
    - name: steered
      expression: variables.pinned.filter(c, c.name in variables.withDevices)
    # An init container passes its devices on, so they must be picked where their heir's CPUs are free.
    - name: heirs
      expression: variables.steered.filter(c, !variables.init.exists(i, i.name == c.name))
    # A count that is there is overwritten, since a webhook may have changed the CPUs since it was set.
    - name: tokens
      expression: >-
        variables.all.map(c,
          size(variables.steered) == 0 ? "" :
          variables.pinned.exists(p, p.name == c.name) ? string(c.resources.limits["cpu"]) :
          size(variables.heirs) > 0 && c.name in variables.withDevices && c.?restartPolicy.orValue("") != "Always" &&
            variables.init.exists(i, i.name == c.name) ? string(variables.heirs[0].resources.limits["cpu"]) : "")
  mutations:
    {{- range list "limits" "requests" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.tokens.transformList(i, count, count != "", JSONPatch{op: "add", value: count, path:
            (i < size(variables.init) ? "/spec/initContainers/" + string(i)
                                      : "/spec/containers/" + string(i - size(variables.init))) +
            "/resources/{{ . }}/berth.dev~1cpu"})
    {{- end }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: berth-steering
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: berth-steering
{{- end }}
