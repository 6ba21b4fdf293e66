{{- if .Values.strict -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-gate
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-gate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-gate
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-gate
rules:
  # To tell an uninstall, at which the gate removes itself from the node, from a restart.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [berth-gate]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-gate
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-gate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-gate
subjects:
  - kind: ServiceAccount
    name: berth-gate
    namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-gate
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-gate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-gate
  # The gate must be there while berth is upgraded. To upgrade the gate, delete its pods afterwards.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-gate
    spec:
      serviceAccountName: berth-gate
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # The gate listens on no port, and need not wait for the pod network or take one of its addresses.
      hostNetwork: true
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      containers:
        - name: gate
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [berth-gate, run, --, berth, uninstalled, {{ quote .Release.Namespace }}, berth-gate]
          # Ready means installed and serving.
          startupProbe:
            exec:
              command: [berth-gate, check]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          # Burstable, so that the gate never holds its own pod.
          resources:
            requests:
              cpu: 10m
              memory: 8Mi
            limits:
              memory: 64Mi
          securityContext:
            # Root owns the socket and the folder below, so they need no capability.
            runAsUser: 0
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            {{- with .Values.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/berth
              readOnly: true
            - name: nri
              mountPath: /var/run/nri
              readOnly: true
            - name: nri-plugins
              mountPath: /opt/nri/plugins
      volumes:
        # The rules that berth leaves for the gate.
        - name: state
          hostPath:
            path: /var/lib/berth
            type: DirectoryOrCreate
        - name: nri
          hostPath:
            path: {{ include "berth.nriSocketDir" . }}
            type: DirectoryOrCreate
        # The runtime launches what is here before it creates any container.
        - name: nri-plugins
          hostPath:
            path: {{ include "berth.nriPluginDir" . }}
            type: DirectoryOrCreate
{{- end }}
