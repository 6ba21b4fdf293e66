# After the database, ten CPUs are free, but no NUMA node has eight of them.
apiVersion: v1
kind: Pod
metadata:
  name: encoder
spec:
  containers:
    - name: encoder
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 8, memory: 4Gi}
