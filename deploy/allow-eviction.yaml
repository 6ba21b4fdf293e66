# Lets berth evict pods. Apply it, after berth.yaml, only where `cpi.response` is `evict`.
#
# The Eviction API honours disruption budgets. berth still cannot delete or change a pod directly.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-eviction
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-eviction
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-eviction
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
