# The harness adds the port, and any settings of a case, in kubelet.d.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
kubeReserved:
  cpu: 200m

# Only the host's loopback reaches this kubelet, and the API server has no client certificate for it.
authentication:
  anonymous:
    enabled: true
  webhook:
    enabled: false
authorization:
  mode: AlwaysAllow

# Background work that no test needs, and that slows an emulated machine.
makeIPTablesUtilChains: false

# Each change of berth's settings restarts its container, and the delay would double every time.
featureGates:
  KubeletCrashLoopBackOffMax: true
crashLoopBackOff:
  maxContainerRestartPeriod: 1s
