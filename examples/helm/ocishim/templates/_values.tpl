{{/*
The values, as YAML. `helm upgrade --reuse-values` takes an older chart's defaults in place of this
one's, so those that earlier releases lacked are repeated here.
*/}}
{{- define "ocishim.values" -}}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "48Mi") "limits" (dict "memory" "512Mi") }}
{{- $defaults := dict "enabled" true "createNamespace" true "pools" list "resources" $resources
  "observeOnly" false "startupTaint" ""
  "admission" (dict "mode" "deny") "watch" (dict "authentication" true "gapLimit" "1ms" "resources" (deepCopy $resources)) }}
{{- toYaml (mergeOverwrite $defaults (deepCopy .Values)) }}
{{- end }}

{{/* The values of each pool, as a YAML list. With no pools there is one, which has no name. */}}
{{- define "ocishim.pools" -}}
{{- $values := include "ocishim.values" . | fromYaml }}
{{- $pools := list }}
{{- range $values.pools | default (list (dict "name" "")) }}
{{- $pool := mergeOverwrite (omit (deepCopy $values) "pools") . }}
{{- /* A digest would win over the pool's own tag. */}}
{{- if and (dig "image" "tag" "" .) (not (dig "image" "digest" "" .)) }}{{ $_ := unset $pool.image "digest" }}{{ end }}
{{- if eq $values.state "absent" }}{{ $_ := set $pool "state" "absent" }}{{ end }}
{{- $_ := set $pool "suffix" (empty .name | ternary "" (print "-" .name)) }}
{{- $_ = set $pool.image "tag" ($pool.image.tag | default $.Chart.AppVersion) }}
{{- with $pool.startupTaint }}
{{- $_ = set $pool "tolerations" (append ($pool.tolerations | default list) (dict "key" . "operator" "Exists")) }}
{{- end }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- toYaml $pools }}
{{- end }}

{{/* Empty if all pools are only observed. */}}
{{- define "ocishim.installs" -}}
{{- range include "ocishim.pools" . | fromYamlArray }}{{ if not .observeOnly }}yes{{ end }}{{ end }}
{{- end }}

{{/* A CPU list's numbers, as a YAML list. A part with N or a stride depends on the node. */}}
{{- define "ocishim.cpus" -}}
{{- $cpus := list }}
{{- range regexSplit "[, ]+" (toString .) -1 }}
{{- if regexMatch "^[0-9]{1,4}(-[0-9]{1,4})?$" . }}
{{- $ends := splitList "-" . }}
{{- $cpus = concat $cpus (untilStep (first $ends | atoi) (last $ends | atoi | add1 | int) 1) }}
{{- end }}
{{- end }}
{{- toYaml $cpus }}
{{- end }}

{{/* Fails for values that are each valid, and don't go together. */}}
{{- define "ocishim.check" -}}
{{- $values := include "ocishim.values" . | fromYaml }}
{{- $limit := $values.admission.sharedNamespaces }}
{{- if and $limit (not $values.admission.enabled) }}
{{- fail "admission.sharedNamespaces needs admission.enabled" }}
{{- end }}
{{- if and (or $values.watch.alerts $values.watch.podMonitor) (not $values.watch.enabled) }}
{{- fail "watch.alerts and watch.podMonitor need watch.enabled" }}
{{- end }}
{{- $names := list }}
{{- range include "ocishim.pools" . | fromYamlArray }}
{{- $where := empty .name | ternary "" (printf "pool %s: " .name) }}
{{- if has .name $names }}{{ fail (printf "two pools are called %s; rename one" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- $housekeeping := toString .install.housekeeping }}
{{- if and (ne (toString .install.isolated) "") (ne $housekeeping "") }}
{{- fail (print $where "install.isolated and install.housekeeping are both set; choose one") }}
{{- end }}
{{- if and $limit (has .install.defaultExecCpus (list "shared" "auto")) }}
{{- fail (printf "%sinstall.defaultExecCpus=%s serves every namespace; unset it or admission.sharedNamespaces" $where .install.defaultExecCpus) }}
{{- end }}
{{- if and $limit .install.auto (not .install.defaultExecCpus) }}
{{- fail (print $where "install.auto serves every namespace; set install.defaultExecCpus=idle, or unset admission.sharedNamespaces") }}
{{- end }}
{{- $isolated := include "ocishim.cpus" .install.isolated | fromYamlArray }}
{{- $others := include "ocishim.cpus" $housekeeping | fromYamlArray }}
{{- range include "ocishim.cpus" .install.sharedCpus | fromYamlArray }}
{{- if or (has . $isolated) (and (regexMatch "^[0-9, -]+$" $housekeeping) (not (has . $others))) }}
{{- fail (printf "%sinstall.sharedCpus has the isolated CPU %v; offer only housekeeping CPUs" $where .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
