# For `promtool test rules`. Each alert is silent at first, and then fires. CPU 5 has no owner.
rule_files: [../../examples/helm/ocishim/files/alerts.yaml]
tests:
  - name: OcishimIntruder
    interval: 1m
    input_series:
      - series: 'ocishim_cpu_owner{instance="n1", cpu="4", pod="ran"}'
        values: 1x40
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="4", kind="task", source="host"}'
        values: 0x5 0.001x5
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="5", kind="task", source="pod"}'
        values: 0+1x10
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="4", kind="irq", source="timer"}'
        values: 0+1x10
    alert_rule_test:
      - alertname: OcishimIntruder
        eval_time: 5m
      - alertname: OcishimIntruder
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cpu: "4", kind: task, source: host}
            exp_annotations:
              summary: A task (host) has run on CPU 4 of n1.
              description: The metric ocishim_recent_intruder_seconds names it.
  - name: OcishimKernelNoise
    interval: 1m
    input_series:
      - series: 'ocishim_cpu_owner{instance="n1", cpu="4", pod="ran"}'
        values: 1x40
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="4", kind="irq", source="timer"}'
        values: 0+0.001x20 1+1x20
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="5", kind="irq", source="timer"}'
        values: 0+1x40
    alert_rule_test:
      - alertname: OcishimKernelNoise
        eval_time: 20m
      - alertname: OcishimKernelNoise
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cpu: "4"}
            exp_annotations:
              summary: The kernel takes over 0.1% of CPU 4 of n1.
              description: The metric ocishim_recent_intruder_seconds names the function and its sender, and the log of ocishim watch has the fix.
  - name: OcishimTaskHung
    interval: 1m
    input_series:
      - series: 'ocishim_hung_tasks{instance="n1"}'
        values: 0x10
      - series: 'ocishim_hangs_total{instance="n1"}'
        values: 0x5 1x5
    alert_rule_test:
      - alertname: OcishimTaskHung
        eval_time: 5m
      - alertname: OcishimTaskHung
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1}
            exp_annotations:
              summary: A task has waited over a second for an isolated CPU of n1.
              description: If it is a probe, its pod may be killed. The log of ocishim watch names it.
  - name: OcishimExecsNotPlaced
    interval: 1m
    input_series:
      - series: 'ocishim_execs_total{instance="n1", result="placed"}'
        values: 0+6x10
      - series: 'ocishim_execs_total{instance="n1", result="refused"}'
        values: 0x5 1x5
    alert_rule_test:
      - alertname: OcishimExecsNotPlaced
        eval_time: 5m
      - alertname: OcishimExecsNotPlaced
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, result: refused}
            exp_annotations:
              summary: Execs on n1 have the result refused.
              description: Run ocishim doctor on the node.
  - name: OcishimContainerUnprotected
    interval: 1m
    input_series:
      - series: 'ocishim_unprotected_containers{instance="n1"}'
        values: 1x20
    alert_rule_test:
      - alertname: OcishimContainerUnprotected
        eval_time: 5m
      - alertname: OcishimContainerUnprotected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations:
              summary: A container on n1 owns isolated CPUs, and is not protected from its execs.
              description: Run ocishim list on the node.
  - name: OcishimNodeBroken
    interval: 1m
    input_series:
      - series: 'ocishim_doctor_findings{instance="n1", id="launcher-broken", severity="error"}'
        values: 1x20
      - series: 'ocishim_doctor_findings{instance="n1", id="promise", severity="note"}'
        values: 1x20
      - series: 'ocishim_isolated_cpus{instance="n1"}'
        values: 4x20
      - series: 'ocishim_doctor_findings{instance="ordinary", id="nohz-full-missing", severity="error"}'
        values: 1x20
      - series: 'ocishim_isolated_cpus{instance="ordinary"}'
        values: 0x20
    alert_rule_test:
      - alertname: OcishimNodeBroken
        eval_time: 5m
      - alertname: OcishimNodeBroken
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, id: launcher-broken}
            exp_annotations:
              summary: ocishim doctor finds launcher-broken on n1.
              description: Run ocishim doctor on the node.
  - name: OcishimWatchBlind
    interval: 1m
    input_series:
      - series: 'ocishim_trace_events_lost_total{instance="n1"}'
        values: 0+100x20
    alert_rule_test:
      - alertname: OcishimWatchBlind
        eval_time: 5m
      - alertname: OcishimWatchBlind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations:
              summary: ocishim watch on n1 is down or loses events.
              description: Intruders on that node may go unseen.
  - name: OcishimBusyOnSharedCpu
    interval: 15s
    input_series:
      - series: 'ocishim_busy_on_shared_cpu{instance="n1", cpu="1", name="oslat", namespace="telco", pod="ran"}'
        values: _x4 1x4
    alert_rule_test:
      - alertname: OcishimBusyOnSharedCpu
        eval_time: 45s
      - alertname: OcishimBusyOnSharedCpu
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cpu: "1", name: oslat, namespace: telco, pod: ran}
            exp_annotations:
              summary: oslat in telco/ran keeps the shared CPU 1 of n1 busy.
              description: That is a housekeeping CPU. The log of ocishim watch has the fix, as has ocishim doctor.
