apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: berth-scheduler
  resourceNamespace: {{ .Release.Namespace }}
# The extender takes the sample. If the scheduler did, a pod would fail when no node in it has room.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: berth
extenders:
  - urlPrefix: http://127.0.0.1:9848
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    # Outweighs the scheduler's own preference for empty nodes.
    weight: 3
    nodeCacheCapable: true
    # Or a binding that berth refuses would be made anyway.
    ignorable: false
