# Devices send counters once a minute by default (`status_interval_s`), so no window here is under ten minutes.
groups:
  - name: cascade
    rules:
      - alert: CascadeBlind
        expr: up{job="cascade"} == 0 or cascade_broker_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The dashboard is down or has lost the broker, so no other Cascade alert can fire.

      - alert: CascadeNoWorkers
        expr: cascade_workers == 0 and ignoring (state) cascade_devices{state="online"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is serving, so every unsure frame falls back.

      - alert: CascadeDrift
        expr: cascade_device_drift_alarm == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} disagrees with the full model more than its budget allows. Check its camera, or rebuild on fresh samples."

      - alert: CascadeDeviceOffline
        expr: cascade_device_online == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} is offline. If it is retired, run `cascade status --forget {{ $labels.device }}`."

      - alert: CascadeFallbacks
        expr: |
          sum by (device) (rate(cascade_device_frames_total{source="fallback"}[15m]))
            / sum by (device) (rate(cascade_device_frames_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} falls back on {{ $value | humanizePercentage }} of its frames. `cascade status` gives the reasons."

      - alert: CascadeConfigNotApplied
        expr: cascade_device_config_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} does not follow the retained config. `cascade status` says why."

      - alert: CascadeDeviceProblem
        expr: cascade_device_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} reports a problem of kind {{ $labels.kind }}. `cascade status` has the details."

      - alert: CascadeRolloutFailed
        expr: cascade_device_rollout_progress_ratio{state="failed"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} did not take bundle {{ $labels.bundle }}. `cascade status` says why."

      - alert: CascadeResultsLost
        expr: increase(cascade_device_overflowed_total[1d]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} lost results to a full spool. Raise its --spool-mb, or set publish=summary."

      - alert: CascadeDataCap
        expr: cascade_device_used_bytes / cascade_device_cap_bytes > 0.98
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} has all but used its data cap for the {{ $labels.period }}."

      - alert: CascadeWorkerOverloaded
        expr: |
          sum by (worker) (rate(cascade_worker_outcomes_total{outcome=~"busy|expired"}[10m]))
            / sum by (worker) (rate(cascade_worker_requests_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} is too busy for {{ $value | humanizePercentage }} of its requests. Add a worker."
