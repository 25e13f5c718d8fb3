{{- $values := include "ocishim.values" . | fromYaml }}
{{- if and $values.enabled $values.watch.enabled (eq $values.state "present") }}
{{- $own := dict "name" "ocishim-watch" "namespace" $values.namespace }}
{{- if $values.watch.authentication -}}
# The metrics name other tenants' pods. This account may do nothing; the cluster gives it a token,
# which is all that a scraper needs, and which no manifest has to hold.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ocishim.metadata" $own | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "ocishim.metadata" $own | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: ocishim-watch
type: kubernetes.io/service-account-token
{{- end }}
{{- range include "ocishim.pools" . | fromYamlArray }}
{{- if eq .state "present" }}
{{- /* It leaves a node that has been taken out, or it would report the missing launcher. */}}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $key "nodeSelectorTerms" (list dict) (.affinity | default dict) }}
{{- range $terms }}
{{- $present := dict "key" "ocishim/state" "operator" "NotIn" "values" (list "absent") }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $present) }}
{{- end }}
{{- $_ := mergeOverwrite . (dict "affinity" (dict "nodeAffinity" (dict $key (dict "nodeSelectorTerms" $terms)))) }}
{{- $_ = set . "resources" .watch.resources }}
{{- /* It shows the addresses in /proc/kallsyms, which name the kernel's functions. */}}
{{- $_ = set . "capabilities" (list "SYSLOG") }}
---
{{ include "ocishim.daemonSet" (dict "app" "watch" "pool" . "updateStrategy" .updateStrategy) }}
      automountServiceAccountToken: false
      containers:
        - name: watch
          {{- include "ocishim.container" . | nindent 10 }}
          args:
            - "--listen=[$(POD_IP)]:{{ .watch.port }}"
            {{- if .observeOnly }}
            {{- $lists := pick .install "isolated" "housekeeping" }}
            {{- with include "ocishim.options" $lists | default (include "ocishim.options" (pick .install "isolatedFrom")) }}
            {{- trim . | nindent 12 }}
            {{- end }}
            {{- else }}
            - {{ printf "--launcher=%s/bin/%s" .install.prefix .install.name | quote }}
            {{- end }}
            {{- if .watch.authentication }}
            - --token-file=/tmp/scraper/token
            {{- end }}
          env:
            - name: ACTION
              value: watch
            - name: OCISHIM_NODE # For its reports, as a pod has a host name of its own.
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- with .extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .watch.port }}
          readinessProbe: # Not an exec probe, which could land on an isolated CPU.
            tcpSocket:
              port: metrics
          volumeMounts:
            # The node's Python, its /proc, and the runtimes' state.
            - name: node
              mountPath: /host
              readOnly: true
              mountPropagation: HostToContainer
            - name: tracefs
              mountPath: /host/sys/kernel/tracing
            - name: scratch
              mountPath: /host/tmp
            {{- if .watch.authentication }}
            - name: scraper
              mountPath: /host/tmp/scraper
              readOnly: true
            {{- end }}
      volumes:
        - name: node
          hostPath:
            path: /
        - name: tracefs
          hostPath:
            path: /sys/kernel/tracing
        - name: scratch
          emptyDir: {}
        {{- if .watch.authentication }}
        - name: scraper
          secret:
            secretName: ocishim-watch
            items: [{key: token, path: token}]
        {{- end }}
{{- end }}
{{- end }}
{{- if $values.watch.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ocishim-watch
  namespace: {{ $values.namespace }}
  labels: {{ toJson (mergeOverwrite (dict "app.kubernetes.io/part-of" "ocishim") $values.watch.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ocishim-watch
  podMetricsEndpoints:
    - port: metrics
      {{- if $values.watch.authentication }}
      authorization:
        credentials: {name: ocishim-watch, key: token}
      {{- end }}
      honorLabels: true # The metrics' namespace, pod and container are those of what they describe.
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - targetLabel: job
          replacement: ocishim-watch
{{- end }}
{{- if $values.watch.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ocishim-watch
  namespace: {{ $values.namespace }}
  labels: {{ toJson (mergeOverwrite (dict "app.kubernetes.io/part-of" "ocishim") $values.watch.labels) }}
spec:
  {{- $bounds := dict "10us" "1e-05" "20us" "2e-05" "50us" "5e-05" "100us" "0.0001" "1ms" "0.001" "10ms" "0.01" "100ms" "0.1" }}
  {{- $limit := $values.watch.gapLimit }}
  {{- $rules := .Files.Get "files/alerts.yaml" | replace "1ms" $limit | replace `le="0.001"` (printf "le=%q" (get $bounds $limit)) }}
  {{- range include "ocishim.pools" . | fromYamlArray }}
  {{- if .observeOnly }}{{ $rules = replace `{severity="error"}` `{severity="error", id!="launcher-missing"}` $rules }}{{ end }}
  {{- end }}
  {{- trim $rules | nindent 2 }}
{{- end }}
{{- end }}
