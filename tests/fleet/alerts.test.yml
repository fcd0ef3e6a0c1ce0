rule_files: [../../fleet/monitoring/alerts.yml]
evaluation_interval: 1m

# Each rule has a series that must fire it, and one named "ok" that must not.
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="cascade", instance="ok"}', values: 1x40}
      - {series: 'up{job="cascade", instance="bad"}', values: 0x40}
      - {series: 'cascade_workers{instance="bad"}', values: 0x40}
      - {series: 'cascade_devices{instance="bad", state="online"}', values: 2x40}
      - {series: 'cascade_workers{instance="ok"}', values: 0x40}
      - {series: 'cascade_devices{instance="ok", state="online"}', values: 0x40}
      - {series: 'cascade_device_drift_alarm{device="bad"}', values: 1x40}
      - {series: 'cascade_device_drift_alarm{device="ok"}', values: 0x40}
      - {series: 'cascade_device_online{device="bad"}', values: 0x40}
      - {series: 'cascade_device_online{device="ok"}', values: 1x35 0x4}
      - {series: 'cascade_device_frames_total{device="bad", source="local"}', values: 0+90x40}
      - {series: 'cascade_device_frames_total{device="bad", source="fallback"}', values: 0+10x40}
      - {series: 'cascade_device_frames_total{device="ok", source="local"}', values: 0+99x40}
      - {series: 'cascade_device_frames_total{device="ok", source="fallback"}', values: 0+1x40}
      - {series: 'cascade_device_config_in_sync{device="bad"}', values: 0x40}
      - {series: 'cascade_device_config_in_sync{device="ok"}', values: 1x40}
      - {series: 'cascade_device_problem{device="bad", kind="disk"}', values: 1x40}
      - {series: 'cascade_device_problem{device="ok", kind="source"}', values: _x38 1 1 1}
      - {series: 'cascade_device_rollout_progress_ratio{device="bad", state="failed"}', values: 0x40}
      - {series: 'cascade_device_rollout_progress_ratio{device="ok", state="active"}', values: 1x40}
      - {series: 'cascade_device_overflowed_total{device="bad"}', values: 0x10 9x30}
      - {series: 'cascade_device_overflowed_total{device="ok"}', values: 9x40}
      - {series: 'cascade_device_used_bytes{device="bad", period="day"}', values: 99x40}
      - {series: 'cascade_device_cap_bytes{device="bad", period="day"}', values: 100x40}
      - {series: 'cascade_device_used_bytes{device="ok", period="day"}', values: 50x40}
      - {series: 'cascade_device_cap_bytes{device="ok", period="day"}', values: 100x40}
      - {series: 'cascade_worker_requests_total{worker="bad"}', values: 0+100x40}
      - {series: 'cascade_worker_outcomes_total{worker="bad", outcome="busy"}', values: 0+20x40}
      - {series: 'cascade_worker_requests_total{worker="ok"}', values: 0+100x40}
      - {series: 'cascade_worker_outcomes_total{worker="ok", outcome="busy"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (instance, device, worker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="bad"}', value: 2}
          - {labels: '{device="bad"}', value: 8}
          - {labels: '{worker="bad"}', value: 1}
