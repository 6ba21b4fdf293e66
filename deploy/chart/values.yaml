image:
  # The name that `make image` gives it. Import it on each node, or push it and change this.
  repository: localhost/berth
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# berth's config.yaml; see docs/settings.md. A change applies without a restart.
settings: {}

# Pinned containers wait for berth after a reboot and during its upgrade. Recommended for production;
# see docs/strict.md.
strict: false
# The runtime's plugin_path, where strict mode installs its gate.
nriPluginDir: /opt/nri/plugins

# The runtime's socket_path for NRI.
nriSocket: /var/run/nri/nri.sock

# Where SELinux enforces, berth's pods need {type: spc_t}, or on Bottlerocket {type: super_t}.
seLinuxOptions: {}
# CRI-O before 1.35 lets berth count cycles only with Unconfined.
seccompProfile:
  type: RuntimeDefault
# The quota that GKE wants for critical pods. It limits nothing.
resourceQuota: true
# Mounts /run/systemd, for nodes without a system bus.
systemdSocket: true
openshift:
  # A SecurityContextConstraints that admits berth's pods.
  scc: false

# Each part of isolation that `settings` turn on is granted its mounts or its capability; see docs/isolation.md.
# These grant them whatever `settings` say, as for a ConfigMap of your own.
isolation:
  hostProcesses: false
  interrupts: false
  partition: false
  maxWakeLatency: false
  # Shares the host's PID namespace, which hostProcesses needs on cgroup v1 alone.
  hostPID: false

# Has the kubelet pick other plugins' devices on a NUMA node where CPUs are free. It needs the kubelet's own
# topologyManagerPolicy; see docs/devices.md.
steering:
  # Serves the resource berth.dev/cpu.
  enabled: false
  # Pinned pods with devices in these namespaces are made to ask for it, by a MutatingAdmissionPolicy.
  namespaces: []
  # Only these count as devices. With none, every extended resource does.
  resources: []

# A second kube-scheduler that sends pods only to nodes that will admit them; see docs/scheduling.md.
scheduler:
  # Pods use it with `schedulerName: berth`.
  enabled: false
  # Guaranteed pods in these namespaces are given that name, by a MutatingAdmissionPolicy.
  namespaces: []
  # pack keeps room for large pods. spread prefers the emptiest NUMA node.
  scoring: pack
  # The search for a pod's node ends once this share has room. 0 is kube-scheduler's default.
  percentageOfNodesToScore: 0
  # One is elected, and the others stand by.
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's version.
    tag: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: system-cluster-critical

reports:
  # Each node publishes a NodeReport, for `berth nodes` or a scheduler of your own. `scheduler.enabled` implies it.
  enabled: false
  # And a NodeResourceTopology, for scheduler-plugins or KAI. Install its CRD first.
  nodeResourceTopology: false

# Nodes that need other settings, told apart by the value of one label. All other nodes get `settings`.
#
#   poolLabel: example.com/pool
#   pools:
#     latency:
#       values: [trading, telco]
#       settings: {topologyManagerPolicy: single-numa-node}
poolLabel: ""
pools: {}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# A CPU limit is refused, which keeps the pod Burstable.
resources:
  requests:
    cpu: 50m
    memory: 32Mi
  limits:
    memory: 256Mi

log:
  # error, warn, info or debug
  level: info
  # text or json
  format: text

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
migration:
  # Mounts all of kubeletDir, which takeover and handback need. That includes every pod's volumes and secrets.
  enabled: true

# Grants the right that `cpi.response: evict` and `rescue` need.
allowEviction: false

# These two need the Prometheus Operator. `labels` are for its selectors.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
