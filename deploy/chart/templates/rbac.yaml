apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  # The runtime shows one container at a time. Admitting a whole pod takes its spec.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To learn which DRA devices a pod has, and where they are. Without these two, all else works.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
  # To tell pods and the node what concerns them.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell an uninstall, at which berth lifts its cpusets, from a restart, at which it must not.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ include "berth.pools" . | fromYaml | keys | sortAlpha | join ", " }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: {{ .Release.Namespace }}
