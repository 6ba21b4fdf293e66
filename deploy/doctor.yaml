# Checks one node before berth is installed, and changes nothing on it. To choose the node, set
# `nodeName` below; otherwise the scheduler picks one.
#
#   kubectl apply -f deploy/doctor.yaml
#   kubectl -n berth-doctor get pod berth-doctor --watch    # until Completed, or Error if a check fails
#   kubectl -n berth-doctor logs berth-doctor
#   kubectl delete -f deploy/doctor.yaml
#
# To try settings against the node too, do this first:
#
#   kubectl create namespace berth-doctor
#   kubectl -n berth-doctor create configmap berth --from-file=config.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: berth-doctor
  labels:
    # The other Pod Security levels forbid hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-doctor
  namespace: berth-doctor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-doctor
rules:
  # For the runtime's name and version.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # To find other software that sets cpusets.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-doctor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-doctor
subjects:
  - kind: ServiceAccount
    name: berth-doctor
    namespace: berth-doctor
---
apiVersion: v1
kind: Pod
metadata:
  name: berth-doctor
  namespace: berth-doctor
spec:
  # nodeName: NODE
  restartPolicy: Never
  serviceAccountName: berth-doctor
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  dnsPolicy: Default
  containers:
    - name: doctor
      image: localhost/berth:0.1.0
      imagePullPolicy: IfNotPresent
      command: [berth, doctor]
      env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
      resources:
        requests:
          cpu: 10m
          memory: 32Mi
        limits:
          memory: 256Mi
      # The same as berth's own, so that the findings hold for it.
      securityContext:
        runAsUser: 0
        capabilities:
          drop: [ALL]
          add: [PERFMON]
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        # Where SELinux enforces:
        # seLinuxOptions: {type: spc_t}
        appArmorProfile:
          type: Unconfined
      volumeMounts:
        - name: host
          mountPath: /host
          readOnly: true
        - name: settings
          mountPath: /etc/berth
          readOnly: true
  volumes:
    # The node's root, because a mount of a missing folder would either create it or keep the pod
    # from starting. The doctor looks at /run/nri, /run/dbus, /run/systemd, /var/lib/kubelet,
    # /sys/fs/cgroup and /opt/nri/plugins.
    - name: host
      hostPath:
        path: /
        type: Directory
    - name: settings
      configMap:
        name: berth
        optional: true
