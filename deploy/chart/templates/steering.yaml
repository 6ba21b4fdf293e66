{{- $steering := .Values.steering | default dict }}
{{- if and $steering.namespaces (not $steering.enabled) }}
  {{- fail "steering.namespaces: their pods would ask for a resource that no node has; set steering.enabled" }}
{{- end }}
{{- if $steering.namespaces }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
    {{- $api = . }}
  {{- end }}
{{- end }}
{{- if not $api }}
  {{- fail "steering.namespaces: the cluster does not serve MutatingAdmissionPolicy; turn that on, or leave the list empty and ask for berth.dev/cpu in the pods. For `helm template`, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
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
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson $steering.namespaces }}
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
