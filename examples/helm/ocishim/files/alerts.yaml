groups:
  - name: ocishim
    rules:
      # Each has the namespace and pod of its victim, or none. A bare series has the scraper's.
      - alert: OcishimGap
        # The owner is joined first, so that a pod inherits no gaps from the one before it.
        expr: >-
          sum by (instance, namespace, pod, container) (increase((
          (ocishim_gap_seconds_count - ignoring (le) ocishim_gap_seconds_bucket{le="0.001"})
          * on (instance, cpu) group_left (namespace, pod, container) ocishim_cpu_owner
          )[10m:15s])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A thread of {{ $labels.namespace }}/{{ $labels.pod }} on {{ $labels.instance }} was over 1ms late."
          description: The log of ocishim watch has the cause and the fix.
      - alert: OcishimTaskHung
        expr: max by (instance, namespace, pod, container) (ocishim_recent_hang) > 0
        labels:
          severity: critical
        annotations:
          summary: "A task has waited over a second for an isolated CPU of {{ $labels.instance }}."
          description: If it is a probe, its pod may be killed. The log of ocishim watch names it.
      - alert: OcishimBusyOnSharedCpu
        expr: ocishim_busy_on_shared_cpu > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} in {{ $labels.namespace }}/{{ $labels.pod }} keeps the shared CPU {{ $labels.cpu }} of {{ $labels.instance }} busy."
          description: That is a housekeeping CPU. The log of ocishim watch has the fix, as has ocishim doctor.
      - alert: OcishimExecsNotPlaced
        expr: sum by (instance, result) (increase(ocishim_execs_total{result!="placed"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Execs on {{ $labels.instance }} have the result {{ $labels.result }}."
          description: Run ocishim doctor on the node.
      - alert: OcishimContainerUnprotected
        expr: min by (instance, namespace, pod, container) (ocishim_owner_protected) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A container on {{ $labels.instance }} owns isolated CPUs, and is not protected from its execs."
          description: Its pod's condition ocishim/Protected says why, as does ocishim list on the node.
      - alert: OcishimNodeBroken
        # A node that isolates no CPU, and does not try to, has nothing to protect.
        expr: >-
          max by (instance, id) (ocishim_doctor_findings{severity="error"}) > 0 and on (instance)
          (ocishim_isolated_cpus > 0 or ocishim_doctor_findings{id="nohz-full-rejected"})
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "ocishim doctor finds {{ $labels.id }} on {{ $labels.instance }}."
          description: Run ocishim doctor on the node.
      - alert: OcishimWatchBlind
        expr: >-
          group by (instance) (rate(ocishim_trace_events_lost_total[5m]) > 0 or up{job="ocishim-watch"} == 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "ocishim watch on {{ $labels.instance }} is down or loses events."
          description: Intruders on that node may go unseen.
      - alert: OcishimWatchGone
        # A pod that has been deleted is no target, and so is not down either.
        expr: >-
          max by (instance, namespace, pod, container) (max_over_time(ocishim_cpu_owner[2h]))
          unless on (instance) ocishim_isolated_cpus
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "No ocishim watch reports for {{ $labels.instance }}, where {{ $labels.namespace }}/{{ $labels.pod }} owned CPUs."
          description: Its gaps go unseen. This ends two hours after the last report.
