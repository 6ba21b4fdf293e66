{{- $scheduler := .Values.scheduler | default dict }}
{{- if $scheduler.enabled }}
{{- if hasKey (.Values.pools | default dict) "scheduler" }}
  {{- fail "pools.scheduler: the scheduler's ConfigMap has the name berth-scheduler; choose another for the pool" }}
{{- end }}
{{- $config := tpl (.Files.Get "files/scheduler.yaml") . }}
{{- $image := $scheduler.image | default dict }}
{{- /* Managed clusters add to the version, as in v1.34.1-eks-113cf36. */}}
{{- $tag := $image.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-scheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth-scheduler
rules:
  # All else that the extender does, a scheduler may do anyway.
  - apiGroups: [berth.dev]
    resources: [nodereports]
    verbs: [list, watch]
{{- range $name, $role := dict "reports" "berth-scheduler" "pods" "system:kube-scheduler" "volumes" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scheduler-{{ $name }}
  labels:
    app.kubernetes.io/name: berth-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: berth-scheduler, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-scheduler
rules:
  # system:kube-scheduler may create any lease, and hold only that of the cluster's own scheduler.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-scheduler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects:
  - {kind: ServiceAccount, name: berth-scheduler, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-scheduler
data:
  config.yaml: |
    {{- $config | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: berth-scheduler
spec:
  replicas: {{ $scheduler.replicas | default 2 }}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-scheduler
      annotations:
        # kube-scheduler reads its configuration once.
        berth.dev/config-checksum: {{ sha256sum $config }}
    spec:
      serviceAccountName: berth-scheduler
      {{- with ternary $scheduler.priorityClassName "system-cluster-critical" (hasKey $scheduler "priorityClassName") }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- $scheduler.nodeSelector | default (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $scheduler.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth-scheduler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # A sidecar, so that kube-scheduler stands for election only once the extender knows the cluster.
        - name: berth
          restartPolicy: Always
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [berth, scheduler, --scoring, {{ $scheduler.scoring | default "pack" }}]
          args: [--percentage-of-nodes-to-score, {{ $scheduler.percentageOfNodesToScore | default 0 | quote }}]
          env:
            - name: BERTH_LOG_LEVEL
              value: {{ .Values.log.level }}
            - name: BERTH_LOG_FORMAT
              value: {{ .Values.log.format }}
          ports:
            - name: http
              containerPort: 9849
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Both containers need memory in proportion to the cluster, so neither has a limit.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext: &confined
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
      containers:
        - name: kube-scheduler
          image: {{ $image.repository | default "registry.k8s.io/kube-scheduler" }}:{{ $tag }}
          imagePullPolicy: IfNotPresent
          # Its probes need no credentials, so it need not read how the cluster checks any.
          command: [kube-scheduler, --config=/etc/kube-scheduler/config.yaml, --authentication-skip-lookup]
          readinessProbe:
            httpGet: {path: /readyz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 15
          livenessProbe:
            httpGet: {path: /livez, port: 10259, scheme: HTTPS}
            timeoutSeconds: 15
            failureThreshold: 8
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext: *confined
          volumeMounts:
            - {name: config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: berth-scheduler
{{- end }}
