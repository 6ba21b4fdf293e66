{{- if .Values.allowEviction -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-eviction
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  # The Eviction API honours disruption budgets. berth still cannot delete or change a pod directly.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-eviction
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-eviction
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: {{ .Release.Namespace }}
{{- end }}
