# Generated from deploy/chart by `make manifest`.
#
# Lets berth evict pods. Apply it, after berth.yaml, only for `cpi.response: evict` or `rescue`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-eviction
  labels:
    app.kubernetes.io/name: berth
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
    app.kubernetes.io/name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-eviction
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
