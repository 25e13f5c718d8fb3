# A Guaranteed pod with whole CPUs, which the static CPU manager gives a cpuset of its own.
apiVersion: v1
kind: Pod
metadata:
  name: realtime
  annotations:
    org.opencontainers.runc.exec.isolated-cpu-affinity-transition: definitive
spec:
  runtimeClassName: ocishim
  terminationGracePeriodSeconds: 1
  containers:
    - name: workload
      image: busybox:1.37
      command: [sleep, "2147483647"]
      resources:
        limits:
          cpu: "2"
          memory: 128Mi
      readinessProbe:
        exec:
          command: [sh, -c, grep Cpus_allowed_list /proc/self/status >/tmp/last-probe]
        periodSeconds: 5
        timeoutSeconds: 5
