# Prometheus rules for rebootd. Each host needs metrics.listen.
groups:
  - name: rebootd
    rules:
      # From the first waiter, as a holder that is down exports nothing. Over a while, as that waiter may change.
      - alert: RebootdRolloutStuck
        expr: max by (holder) (max_over_time(rebootd_holder_age_seconds[5m])) > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.holder }} has held its reboot slot for over an hour, and others wait for it."
      - alert: RebootdRebootStuck
        expr: >
          rebootd_phase{phase=~"preparing|draining|detaching|rebooting|verifying"} == 1
          and ignoring (phase) rebootd_phase_age_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been {{ $labels.phase }} for over an hour."
      - alert: RebootdRebootOverdue
        expr: rebootd_reboot_required_age_seconds > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has needed a reboot for over eight days."
      - alert: RebootdParked
        expr: rebootd_phase{phase="parked"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has given up on its reboot."
