{{/* The given keys of `install` as options. CPU 0 is a value, so emptiness is tested as text. */}}
{{- define "ocishim.options" -}}
{{- range $key, $value := . }}
{{- if kindIs "bool" $value }}
{{- if $value }}
- {{ printf "--%s" (kebabcase $key) | quote }}
{{- end }}
{{- else if ne (toString $value) "" }}
- {{ printf "--%s=%v" (kebabcase $key) $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a `name`, maybe a `namespace`, and `keep` if it is to outlast `helm uninstall`. */}}
{{- define "ocishim.metadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ . }}
{{- end }}
labels:
  app.kubernetes.io/part-of: ocishim
{{- if .keep }}
annotations:
  helm.sh/resource-policy: keep
{{- end }}
{{- end }}

{{/* A DaemonSet up to its pods' containers. Takes a `pool`, an `app` and an `updateStrategy`. */}}
{{- define "ocishim.daemonSet" -}}
{{- $pool := .pool }}
{{- $selector := dict "app.kubernetes.io/name" (print "ocishim-" .app) }}
{{- with $pool.name }}{{ $_ := set $selector "ocishim/pool" . }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ocishim.metadata" (dict "name" (print .app $pool.suffix) "namespace" $pool.namespace) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  {{- with .updateStrategy }}
  updateStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- toYaml (mergeOverwrite (deepCopy ($pool.podLabels | default dict)) $selector) | nindent 8 }}
      {{- with $pool.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- range $key := list "nodeSelector" "affinity" "tolerations" "priorityClassName" "imagePullSecrets" }}
      {{- with get $pool $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $pool.supplementalGroups }}
      securityContext:
        supplementalGroups: {{ toJson . }}
      {{- end }}
{{- end }}

{{/* What the installer's and watch's containers share. Takes a pool. */}}
{{- define "ocishim.container" -}}
image: {{ print .image.repository ":" .image.tag (empty .image.digest | ternary "" (print "@" .image.digest)) | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [SYS_CHROOT{{ range .capabilities }}, {{ . }}{{ end }}]
  seccompProfile:
    type: RuntimeDefault
  # The default profiles forbid the node's D-Bus and its files.
  appArmorProfile:
    type: Unconfined
  seLinuxOptions:
    type: spc_t
{{- end }}

{{/* The node's folders that the installer may write, by the names of their volumes, as JSON. */}}
{{- define "ocishim.writable" -}}
{{- $configs := dict
  "k3s" "/var/lib/rancher/k3s/agent/etc/containerd"
  "rke2" "/var/lib/rancher/rke2/agent/etc/containerd"
  "k0s" "/etc/k0s"
  "microk8s" "/var/snap/microk8s" }}
{{- $config := get $configs .distribution | default "/etc/containerd" }}
{{- with .containerdConfig }}{{ $config = dir . }}{{ end }}
{{- $folders := dict "prefix" "/opt/ocishim" "containerd-config" $config }}
{{- if ne .install.prefix "/opt/ocishim" }}
{{- $_ := set $folders "own-prefix" .install.prefix }}
{{- end }}
{{- with .commandFolder }}{{ $_ := set $folders "command" . }}{{ end }}
{{- toJson $folders }}
{{- end }}
