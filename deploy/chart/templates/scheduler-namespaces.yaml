{{- $scheduler := .Values.scheduler | default dict }}
{{- if $scheduler.namespaces }}
{{- if not $scheduler.enabled }}
  {{- fail "scheduler.namespaces: their pods would name a scheduler that does not run; set scheduler.enabled" }}
{{- end }}
{{- $api := include "berth.mutationApi" (list . "scheduler.namespaces" "set schedulerName: berth") }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth-scheduler
spec:
  # A pod that keeps the default scheduler may still run. One that is refused cannot.
  failurePolicy: Ignore
  # A webhook may change the pod's requests.
  reinvocationPolicy: IfNeeded
  {{- include "berth.pinnablePods" $scheduler.namespaces | nindent 2 }}
    - name: names-no-scheduler-or-node
      expression: >-
        object.spec.?schedulerName.orValue("default-scheduler") == "default-scheduler" &&
        object.spec.?nodeName.orValue("") == ""
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "add", path: "/spec/schedulerName", value: "berth"}]'
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth-scheduler
spec:
  policyName: berth-scheduler
{{- end }}
