# For `promtool test rules`. Each alert is silent at first, and then fires.
rule_files: [../../examples/helm/ocishim/files/alerts.yaml]
tests:
  - name: OcishimGap # CPU 4 has probes and short gaps all along, and then one long gap.
    interval: 1m
    input_series:
      - series: 'ocishim_cpu_owner{instance="n1", cpu="4", namespace="telco", pod="ran", container="du"}'
        values: 1x30
      - series: 'ocishim_intrusion_seconds_total{instance="n1", cpu="4", kind="task", source="exec"}'
        values: 0+0.1x30
      - series: 'ocishim_gap_seconds_count{instance="n1", cpu="4", namespace="ocishim", pod="watch", container="watch"}'
        values: 7+1000x14 15008+1000x15
      - series: 'ocishim_gap_seconds_bucket{instance="n1", cpu="4", namespace="ocishim", pod="watch", container="watch", le="0.001"}'
        values: 0+1000x30
      # The gap on CPU 6 is older than its owner.
      - series: 'ocishim_cpu_owner{instance="n1", cpu="6", namespace="telco", pod="new", container="du"}'
        values: _x12 1x18
      - series: 'ocishim_gap_seconds_count{instance="n1", cpu="6"}'
        values: 0x9 1x20
      - series: 'ocishim_gap_seconds_bucket{instance="n1", cpu="6", le="0.001"}'
        values: 0x30
    alert_rule_test:
      - alertname: OcishimGap
        eval_time: 14m
      - alertname: OcishimGap
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, namespace: telco, pod: ran, container: du}
            exp_annotations:
              summary: A thread of telco/ran on n1 was over 1ms late.
              description: The log of ocishim watch has the cause and the fix.
      - alertname: OcishimGap
        eval_time: 27m
  - name: OcishimWatchGone
    interval: 1m
    input_series:
      - series: 'ocishim_cpu_owner{instance="n1", cpu="4", namespace="telco", pod="ran", container="du"}'
        values: 1x19 stale
      - series: 'ocishim_isolated_cpus{instance="n1"}'
        values: 4x19 stale
    alert_rule_test:
      - alertname: OcishimWatchGone
        eval_time: 25m
      - alertname: OcishimWatchGone
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, namespace: telco, pod: ran, container: du}
            exp_annotations:
              summary: No ocishim watch reports for n1, where telco/ran owned CPUs.
              description: Its gaps go unseen. This ends two hours after the last report.
  - name: OcishimTaskHung
    interval: 1m
    input_series:
      - series: 'ocishim_recent_hang{instance="n1", cpu="4", namespace="telco", pod="ran", container="du"}'
        values: _x6 1x5
    alert_rule_test:
      - alertname: OcishimTaskHung
        eval_time: 5m
      - alertname: OcishimTaskHung
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, namespace: telco, pod: ran, container: du}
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
      - series: 'ocishim_owner_protected{instance="n1", namespace="telco", pod="ran", container="du"}'
        values: 0x20
      - series: 'ocishim_owner_protected{instance="n1", namespace="telco", pod="fine", container="du"}'
        values: 1x20
    alert_rule_test:
      - alertname: OcishimContainerUnprotected
        eval_time: 5m
      - alertname: OcishimContainerUnprotected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, namespace: telco, pod: ran, container: du}
            exp_annotations:
              summary: A container on n1 owns isolated CPUs, and is not protected from its execs.
              description: Its pod's condition ocishim/Protected says why, as does ocishim list on the node.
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
