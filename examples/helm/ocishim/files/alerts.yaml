groups:
  - name: ocishim
    rules:
      - alert: OcishimIntruder
        expr: >-
          increase(ocishim_intrusion_seconds_total{kind="task", source!="unknown"}[5m]) > 0
          and on (instance, cpu) ocishim_cpu_owner
        labels:
          severity: warning
        annotations:
          summary: "A task ({{ $labels.source }}) has run on CPU {{ $labels.cpu }} of {{ $labels.instance }}."
          description: The metric ocishim_recent_intruder_seconds names it.
      - alert: OcishimKernelNoise
        expr: >-
          sum by (instance, cpu) (rate(ocishim_intrusion_seconds_total{kind!="task"}[5m])) > 0.001
          and on (instance, cpu) ocishim_cpu_owner
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The kernel takes over 0.1% of CPU {{ $labels.cpu }} of {{ $labels.instance }}."
          description: The metric ocishim_recent_intruder_seconds names the function and its sender, and the log of ocishim watch has the fix.
      - alert: OcishimTaskHung
        expr: ocishim_hung_tasks > 0 or increase(ocishim_hangs_total[5m]) > 0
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
        expr: increase(ocishim_execs_total{result!="placed"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Execs on {{ $labels.instance }} have the result {{ $labels.result }}."
          description: Run ocishim doctor on the node.
      - alert: OcishimContainerUnprotected
        expr: ocishim_unprotected_containers > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A container on {{ $labels.instance }} owns isolated CPUs, and is not protected from its execs."
          description: Run ocishim list on the node.
      - alert: OcishimNodeBroken
        # A node that isolates no CPU, and does not try to, has nothing to protect.
        expr: >-
          ocishim_doctor_findings{severity="error"} > 0 and on (instance)
          (ocishim_isolated_cpus > 0 or ocishim_doctor_findings{id="nohz-full-rejected"})
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "ocishim doctor finds {{ $labels.id }} on {{ $labels.instance }}."
          description: Run ocishim doctor on the node.
      - alert: OcishimWatchBlind
        expr: rate(ocishim_trace_events_lost_total[5m]) > 0 or up{job="ocishim-watch"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "ocishim watch on {{ $labels.instance }} is down or loses events."
          description: Intruders on that node may go unseen.
