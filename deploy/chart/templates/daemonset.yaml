{{- if (.Values.resources.limits).cpu }}
  {{- fail "resources.limits.cpu: berth must stay Burstable and must never be throttled; remove the limit" }}
{{- end }}
{{- $kubeletDir := clean .Values.kubeletDir }}
{{- /* The kubelet's --root-dir does not move device-plugins/. */}}
{{- $pluginsApart := or (not .Values.migration.enabled) (ne $kubeletDir "/var/lib/kubelet") }}
{{- $args := list }}
{{- if .Values.strict }}
  {{- $args = list "--strict" "--nri-plugin-dir" "/host/opt/nri/plugins" }}
{{- end }}
{{- if (.Values.steering).enabled }}
  {{- $args = append $args "--steer-devices" }}
{{- end }}
{{- if include "berth.reports" . }}
  {{- $args = append $args "--report" }}
{{- end }}
{{- if (.Values.reports).nodeResourceTopology }}
  {{- $args = append $args "--export-topology" }}
{{- end }}
{{- $hostPaths := dict
  "hostProcesses" (dict "workqueues" "/sys/devices/virtual/workqueue")
  "interrupts" (dict "irqs" "/proc/irq" "run" "/run")
  "maxWakeLatency" (dict "cpus" "/sys/devices/system/cpu") }}
{{- range $name, $pool := include "berth.pools" . | fromYaml }}
{{- $inUse := include "berth.isolationInUse" $pool.settings }}
{{- range $part, $isGranted := $.Values.isolation }}
  {{- if $isGranted }}
    {{- $inUse = append (splitList " " $inUse) $part | compact | uniq | join " " }}
  {{- end }}
{{- end }}
{{- /* A part that this upgrade turns off keeps its mounts and the host's PIDs until the next, so that berth can undo it. */}}
{{- $before := lookup "apps/v1" "DaemonSet" $.Release.Namespace $name | dig "metadata" "annotations" "berth.dev/isolation" "" }}
{{- $granted := print $inUse " " $before | splitList " " }}
{{- $mounts := dict }}
{{- range $part, $paths := $hostPaths }}
  {{- if has $part $granted }}
    {{- $mounts = merge $mounts $paths }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
  {{- with $inUse }}
  annotations:
    berth.dev/isolation: {{ quote . }}
  {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "berth.labels" $ | nindent 6 }}
      berth.dev/pool: {{ quote $pool.pool }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two copies must never overlap on a node.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "berth.labels" $ | nindent 8 }}
        berth.dev/pool: {{ quote $pool.pool }}
    spec:
      serviceAccountName: berth
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pool.values }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: {{ quote $.Values.poolLabel }}
                    operator: {{ $pool.operator }}
                    values: {{ toJson . }}
      {{- end }}
      {{- with $.Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $.Values.strict }}
      # The gate may be holding the pod network's own agent until berth is up.
      hostNetwork: true
      {{- end }}
      {{- if has "hostPID" $granted }}
      # On cgroup v1 the host's processes are moved by their ids.
      hostPID: true
      {{- end }}
      # berth looks up no names, so it need not depend on the cluster's DNS.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      containers:
        - name: berth
          image: {{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [berth, run, --cgroup-root, /host/sys/fs/cgroup, --dev-root, /host/dev]
          {{- with empty $mounts | ternary $args (concat $args (list "--host-root" "/host")) }}
          args: [{{ join ", " . }}]
          {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: BERTH_LOG_LEVEL
              value: {{ $.Values.log.level }}
            - name: BERTH_LOG_FORMAT
              value: {{ $.Values.log.format }}
            # Or hwloc hides the NUMA nodes of GPU memory, and containers' cpusets would lack them.
            - name: HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES
              value: "1"
          ports:
            - name: http
              containerPort: 9847
          # Ready means synchronized with the runtime.
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Burstable, so that berth needs no exclusive CPU of its own to start. It has no CPU
          # limit because the runtime drops a plugin that answers late.
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            # Root owns the sockets and files below, so they need no capability.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # To count other containers' cycles. Without it CPI is unavailable and the rest works.
              {{- $capabilities := list "PERFMON" }}
              {{- if has "partition" (splitList " " $inUse) }}
              {{- $capabilities = append $capabilities "SYS_ADMIN" }}
              # The kernel asks for SYS_ADMIN to make a cpuset partition.
              {{- end }}
              {{- if has "hostPID" $granted }}
              {{- $capabilities = concat $capabilities (list "DAC_OVERRIDE" "SYS_NICE") }}
              # On cgroup v1: to make a cpuset in the root, whose mode is 0555, and to move more privileged processes there.
              {{- end }}
              add: [{{ join ", " $capabilities }}]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              {{- $.Values.seccompProfile | default (dict "type" "RuntimeDefault") | toYaml | nindent 14 }}
            {{- with $.Values.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
            # Where D-Bus consults AppArmor, the runtime's default profile may not call systemd.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - name: settings
              mountPath: /etc/berth
              readOnly: true
            - name: state
              mountPath: /var/lib/berth
            - name: nri
              mountPath: /var/run/nri
              readOnly: true
            {{- if $.Values.migration.enabled }}
            - name: kubelet
              mountPath: /var/lib/kubelet
              # Or this pod would keep other pods' volumes mounted after they have gone.
              mountPropagation: HostToContainer
            {{- else }}
            - name: pod-resources
              mountPath: /var/lib/kubelet/pod-resources
              readOnly: true
            {{- end }}
            {{- if $pluginsApart }}
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
            {{- end }}
            - name: dev
              mountPath: /host/dev
              readOnly: true
            - name: dbus
              mountPath: /run/dbus
              readOnly: true
            {{- if ne (toString $.Values.systemdSocket) "false" }}
            - name: systemd
              mountPath: /run/systemd
              readOnly: true
            {{- end }}
            - name: cgroup
              mountPath: /host/sys/fs/cgroup
            {{- if $.Values.strict }}
            - name: nri-plugins
              mountPath: /host/opt/nri/plugins
              readOnly: true
            {{- end }}
            {{- range $volume, $path := $mounts }}
            - name: {{ $volume }}
              mountPath: /host{{ $path }}
              {{- if eq $path "/run" }}
              # For irqbalance's socket, whose own folder is made anew at each of its restarts.
              readOnly: true
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
      # Sockets are mounted by folder, since their owners create them anew at each restart.
      volumes:
        # config.yaml. A change applies without a restart. If it goes, the last good settings stay.
        - name: settings
          configMap:
            name: {{ $name }}
            optional: true
        # Who holds which CPUs and memory. It must outlive this pod. berth's own sockets and its last
        # good settings are here too.
        - name: state
          hostPath:
            path: /var/lib/berth
            type: DirectoryOrCreate
        # The runtime's plugin socket, over which berth places each container before it starts.
        - name: nri
          hostPath:
            path: {{ include "berth.nriSocketDir" $ }}
            type: DirectoryOrCreate
        {{- if $.Values.migration.enabled }}
        # pod-resources/ tells who holds which devices, and whether the kubelet's static policies are
        # on. device-plugins/ is where berth registers its own. The folder itself is needed only for
        # the kubelet's two state files, at takeover and handback.
        - name: kubelet
          hostPath:
            path: {{ quote $kubeletDir }}
            type: Directory
        {{- else }}
        # To learn who holds which devices, and whether the kubelet's static policies are on.
        - name: pod-resources
          hostPath:
            path: {{ print $kubeletDir "/pod-resources" | quote }}
            type: Directory
        {{- end }}
        {{- if $pluginsApart }}
        # Where berth registers its own devices. The kubelet keeps it here whatever its root folder is.
        - name: device-plugins
          hostPath:
            path: /var/lib/kubelet/device-plugins
            type: Directory
        {{- end }}
        # To see which device files exist. berth opens none of them.
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        # systemd's bus. A cpuset or quota set behind systemd's back is undone at its next reload.
        # A node without D-Bus gets an empty folder, so that the pod still starts.
        - name: dbus
          hostPath:
            path: /run/dbus
            type: DirectoryOrCreate
        {{- if ne (toString $.Values.systemdSocket) "false" }}
        # On such a node, systemd's own socket takes the same calls.
        - name: systemd
          hostPath:
            path: /run/systemd
            type: DirectoryOrCreate
        {{- end }}
        # To read back what is in force, and to write it directly when systemd is late. berth also
        # measures containers here, and writes any throttle.
        - name: cgroup
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        {{- if $.Values.strict }}
        # To see whether the gate is installed and running.
        - name: nri-plugins
          hostPath:
            path: {{ include "berth.nriPluginDir" $ }}
            type: DirectoryOrCreate
        {{- end }}
        {{- range $volume, $path := $mounts }}
        # For isolation.
        - name: {{ $volume }}
          hostPath:
            path: {{ $path }}
            type: Directory
        {{- end }}
{{- end }}
