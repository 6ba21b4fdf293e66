# Limits without requests make a pod Guaranteed. Its containers that ask for whole CPUs get them to themselves.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      initContainers:
        - name: restore
          image: busybox
          command: [sleep, "1"]
          resources:
            limits: {cpu: 2, memory: 1Gi}
      containers:
        - name: server
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {cpu: 10, memory: 16Gi, hugepages-1Gi: 2Gi}
        - name: metrics
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {cpu: 100m, memory: 128Mi}
