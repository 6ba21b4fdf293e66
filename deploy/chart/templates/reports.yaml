{{- if include "berth.reports" . }}
{{- $exports := (.Values.reports).nodeResourceTopology }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.berth.dev
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: NodeReport, listKind: NodeReportList, singular: nodereport, plural: nodereports}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Enforcing, type: boolean, jsonPath: .spec.enforcing}
        - {name: Topology, type: string, jsonPath: .spec.policy.topology}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: What a node has left, as its berth has published it. `berth nodes` shows it.
          required: [spec]
          properties:
            spec:
              type: object
              # One writer replaces it whole, and during an upgrade that may be newer than this definition.
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              required: [enforcing, machine, policy, pods]
              properties:
                enforcing:
                  type: boolean
                  description: Otherwise berth only observes, and refuses no pod.
                machine:
                  type: object
                  description: Sockets, NUMA nodes, L3 caches and cores.
                  x-kubernetes-preserve-unknown-fields: true
                policy:
                  type: object
                  description: The settings that bear on an admission.
                  x-kubernetes-preserve-unknown-fields: true
                pods:
                  type: array
                  description: The pods that are accounted for, with the room that each has or is being kept.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-reports
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  # An object is owned by its Node, whose UID that takes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [berth.dev]
    resources: [nodereports]
    verbs: [create, patch]
  {{- if $exports }}
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-reports
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-reports}
subjects:
  - {kind: ServiceAccount, name: berth, namespace: {{ .Release.Namespace }}}
---
# All nodes share one account, but each pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-reports
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [berth.dev, topology.node.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodereports, noderesourcetopologies]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:berth"
  validations:
    - expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("") == object.metadata.name
      message: berth may write only the objects of the node that it runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-reports
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: berth-reports
  validationActions: [Deny]
{{- end }}
