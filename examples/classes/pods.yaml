apiVersion: v1
kind: Pod
metadata:
  name: router
  namespace: telco
  annotations:
    berth.dev/class: dpdk
    berth.dev/class.agent: shared
spec:
  containers:
    - name: forwarder
      image: busybox
      command: [sh, -c, 'echo "would run with -l $BERTH_EXCLUSIVE_CPUS"; sleep infinity']
      resources:
        limits: {cpu: 4, memory: 4Gi, example.com/nic: 1}
    - name: agent
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 1, memory: 128Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: postgres
  labels: {app.kubernetes.io/component: database}
spec:
  containers:
    - name: server
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 16Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  namespace: ml-vision
  annotations: {berth.dev/class: training}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 24Gi, example.com/gpu: 4}
