# Only node 1 has NICs, so the GPUs, CPUs and memory come from there too.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 16Gi, example.com/gpu: 2, example.com/nic: 1}
---
# The remaining GPUs are on node 0.
apiVersion: v1
kind: Pod
metadata:
  name: inference
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 2, memory: 4Gi, example.com/gpu: 1}
---
# A GPU and a NIC are left, but on different nodes.
apiVersion: v1
kind: Pod
metadata:
  name: streamer
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 2, memory: 4Gi, example.com/gpu: 1, example.com/nic: 1}
