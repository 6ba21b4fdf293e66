# Generated from deploy/chart by `make manifest`.
#
# berth on every Linux node. The runtime must have NRI on, and the kubelet must have
# `cpuManagerPolicy: none` and `memoryManagerPolicy: None`; until it does, berth only observes.
# The image has the name that `make image` gives it. Import it on each node, or push it and change that.
#
# Without settings berth runs the static policy with one reserved CPU. Give it yours first, so that
# it never places a pod by those defaults:
#
#   kubectl create namespace berth-system
#   kubectl -n berth-system create configmap berth --from-file=config.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    # The other Pod Security levels forbid hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits pods of these classes only in a namespace that has such a quota. It is no real limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: ["system-node-critical"]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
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
    resourceNames: [berth]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      berth.dev/pool: "default"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two copies must never overlap on a node.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        berth.dev/pool: "default"
    spec:
      serviceAccountName: berth
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # berth looks up no names, so it need not depend on the cluster's DNS.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      containers:
        - name: berth
          image: localhost/berth:0.1.0
          imagePullPolicy: IfNotPresent
          command: [berth, run, --cgroup-root, /host/sys/fs/cgroup, --dev-root, /host/dev]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: BERTH_LOG_LEVEL
              value: info
            - name: BERTH_LOG_FORMAT
              value: text
            # Or hwloc hides the NUMA nodes of GPU memory, and containers' cpusets would lack them.
            - name: HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES
              value: "1"
          ports:
            - name: http
              containerPort: 9847
          # Ready means synchronized with the runtime.
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Burstable, so that berth needs no exclusive CPU of its own to start. It has no CPU
          # limit because the runtime drops a plugin that answers late.
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            # Root owns the sockets and files below, so they need no capability.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # To count other containers' cycles. Without it CPI is unavailable and the rest works.
              add: [PERFMON]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # Where D-Bus consults AppArmor, the runtime's default profile may not call systemd.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - name: settings
              mountPath: /etc/berth
              readOnly: true
            - name: state
              mountPath: /var/lib/berth
            - name: nri
              mountPath: /var/run/nri
              readOnly: true
            - name: kubelet
              mountPath: /var/lib/kubelet
              # Or this pod would keep other pods' volumes mounted after they have gone.
              mountPropagation: HostToContainer
            - name: dev
              mountPath: /host/dev
              readOnly: true
            - name: dbus
              mountPath: /run/dbus
              readOnly: true
            - name: systemd
              mountPath: /run/systemd
              readOnly: true
            - name: cgroup
              mountPath: /host/sys/fs/cgroup
      # Sockets are mounted by folder, since their owners create them anew at each restart.
      volumes:
        # config.yaml. A change applies without a restart. If it goes, the last good settings stay.
        - name: settings
          configMap:
            name: berth
            optional: true
        # Who holds which CPUs and memory. It must outlive this pod. berth's own sockets and its last
        # good settings are here too.
        - name: state
          hostPath:
            path: /var/lib/berth
            type: DirectoryOrCreate
        # The runtime's plugin socket, over which berth places each container before it starts.
        - name: nri
          hostPath:
            path: /var/run/nri
            type: DirectoryOrCreate
        # pod-resources/ tells who holds which devices, and whether the kubelet's static policies are
        # on. device-plugins/ is where berth registers its own. The folder itself is needed only for
        # the kubelet's two state files, at takeover and handback.
        - name: kubelet
          hostPath:
            path: "/var/lib/kubelet"
            type: Directory
        # To see which device files exist. berth opens none of them.
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        # systemd's bus. A cpuset or quota set behind systemd's back is undone at its next reload.
        # A node without D-Bus gets an empty folder, so that the pod still starts.
        - name: dbus
          hostPath:
            path: /run/dbus
            type: DirectoryOrCreate
        # On such a node, systemd's own socket takes the same calls.
        - name: systemd
          hostPath:
            path: /run/systemd
            type: DirectoryOrCreate
        # To read back what is in force, and to write it directly when systemd is late. berth also
        # measures containers here, and writes any throttle.
        - name: cgroup
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
