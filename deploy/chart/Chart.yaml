apiVersion: v2
name: berth
description: Exclusive CPUs, NUMA-bound memory and aligned devices for pods, outside the kubelet
type: application
version: 0.1.0
appVersion: 0.1.0
# The first with `appArmorProfile`.
kubeVersion: ">=1.30.0-0"
