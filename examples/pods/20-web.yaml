# Requests below the limits make a pod Burstable, so it runs on the shared pool.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: server
          image: busybox
          command: [sleep, infinity]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: 2, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80
