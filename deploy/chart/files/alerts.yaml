groups:
  - name: kube-image-updater
    rules:
      - alert: UpdaterHasNoLeader
        expr: max by (job) (updater_leader) == 0 or absent(updater_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No updater is working, so no update or rollback happens.
          runbook: docs/operations.md#updaterhasnoleader
      - alert: UpdaterRolloutFailed
        # The second half catches a failure that a new pod counted before its first scrape.
        expr: |
          sum by (job, policy) (
            increase(updater_outcomes_total{outcome="RolloutFailed"}[1h]) > 0
            or (updater_outcomes_total{outcome="RolloutFailed"} > 0 unless updater_outcomes_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: A rollout of policy {{ $labels.policy }} failed. `updater status` shows where.
          runbook: docs/operations.md#updaterrolloutfailed
      - alert: UpdaterRolloutStalled
        expr: |
          sum by (job, policy) (
            increase(updater_outcomes_total{outcome="RolloutStalled"}[1h]) > 0
            or (updater_outcomes_total{outcome="RolloutStalled"} > 0 unless updater_outcomes_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: A rollout of policy {{ $labels.policy }} can't go on, and the release is not to blame.
          runbook: docs/operations.md#updaterrolloutstalled
      - alert: UpdaterJobFailed
        expr: |
          sum by (job, policy) (
            increase(updater_outcomes_total{outcome="JobFailed"}[1h]) > 0
            or (updater_outcomes_total{outcome="JobFailed"} > 0 unless updater_outcomes_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: A backup, a migration or a check of policy {{ $labels.policy }} failed. `updater status` shows where.
          runbook: docs/operations.md#updaterjobfailed
      - alert: UpdaterCannotCheck
        expr: |
          sum by (job, policy) (
            updater_containers{outcome="CheckFailed"} or updater_containers{pending="CheckFailed"}
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Policy {{ $labels.policy }} gets no usable answer for {{ $value }} containers.
          runbook: docs/operations.md#updatercannotcheck
      - alert: UpdaterImageNotTrusted
        expr: |
          sum by (job, policy) (
            updater_containers{outcome="ImageNotTrusted"} or updater_containers{pending="ImageNotTrusted"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A release for policy {{ $labels.policy }} has no signature that it trusts.
          runbook: docs/operations.md#updaterimagenottrusted
      - alert: UpdaterLedgerUnusable
        expr: sum by (job) (updater_updates_waiting{reason="state"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The ledger can't be read or written, so updates wait.
          runbook: docs/operations.md#updaterledgerunusable
      - alert: UpdaterConfigBroken
        expr: min by (job) (updater_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config is broken. The last good one runs until the pod restarts.
          runbook: docs/operations.md#updaterconfigbroken
      - alert: UpdaterHasProblems
        expr: max by (job) (updater_problems) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A watch, a trigger or a report keeps failing. The log says which.
          runbook: docs/operations.md#updaterhasproblems
      - alert: UpdaterPauseForgotten
        expr: time() - min by (job, policy) (updater_paused_since_timestamp_seconds) > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: Updates have been paused for over a day. `updater status` shows by whom, and `updater resume` ends it.
          runbook: docs/operations.md#updaterpauseforgotten
