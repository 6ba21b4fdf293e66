groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: up{job="berth"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: berth does not answer on {{ $labels.node }}.
          description: New containers there run unpinned, or in strict mode wait, until it returns. Read its pod's events and log.
      - alert: BerthNotSynchronized
        expr: berth_runtime_synchronized == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: berth is not connected to the runtime on {{ $labels.node }}.
          description: New containers there run unpinned, or in strict mode wait. Run `berth doctor` in its pod.
      - alert: BerthOnlyObserving
        expr: berth_enforcing == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: berth places nothing on {{ $labels.node }}.
          description: That is expected during a migration. Otherwise run `berth doctor` in its pod.
      - alert: BerthSettingsRefused
        expr: berth_settings_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: berth refused or lost its settings on {{ $labels.node }}.
          description: The last good ones stay in force. See the node's SettingsRefused or SettingsMissing event.
      - alert: BerthGateNotInPlace
        expr: berth_strict * berth_enforcing > berth_reboot_covered * berth_gate_running
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Strict mode is on, but its gate is not in place on {{ $labels.node }}.
          description: Pinned containers could start without berth. Run `berth doctor` in its pod.
      - alert: BerthContainersWaiting
        expr: berth_waiting_containers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Containers wait for a place on {{ $labels.node }}.
          description: "`berth status` names them, with the reasons. Make room, or delete their pods."
      - alert: BerthContainersUnpinned
        expr: berth_unpinned_containers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Containers on {{ $labels.node }} run without the place that they are due.
          description: "`berth status` names them. Make room, or delete their pods."
      - alert: BerthPlacementConflict
        expr: berth_conflicts > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Placements on {{ $labels.node }} conflict with the settings or the machine.
          description: The PlacementConflict events name them. Restart those containers, or restore the settings.
      - alert: BerthContainersMissed
        # A new berth counts them before its first scrape, which increase() cannot see.
        expr: >-
          increase(berth_missed_containers_total[15m]) > 0
          or (berth_missed_containers_total > 0 unless berth_missed_containers_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: Containers started on {{ $labels.node }} while berth was away.
          description: They ran unpinned at first. Restart any that reads its CPUs only once; see the PlacedLate events.
      - alert: BerthRepairingOften
        expr: increase(berth_repairs_total[10m]) > 5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing berth's cpusets or quotas on {{ $labels.node }}.
          description: berth's log names the cgroups. Run `berth doctor` in its pod to look for a rival plugin.
      - alert: BerthRepliesSlow
        expr: histogram_quantile(0.99, sum by (node, le) (rate(berth_reply_duration_seconds_bucket[10m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: berth answers the runtime slowly on {{ $labels.node }}.
          description: By default the runtime drops a plugin after 2 seconds. Check the disk under /var/lib/berth.
      - alert: BerthNoisyNeighbor
        # A pair's series begins at 1, which increase() cannot see.
        expr: >-
          increase(berth_noisy_neighbor_findings_total[30m]) > 0
          or (berth_noisy_neighbor_findings_total unless berth_noisy_neighbor_findings_total offset 30m)
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.suspect_namespace }}/{{ $labels.suspect_pod }} may be slowing
            {{ $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }}.
          description: This is a correlation, and can be wrong. See the NoisyNeighbor events on both pods.
