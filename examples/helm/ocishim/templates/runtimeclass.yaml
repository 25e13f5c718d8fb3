{{- if and (include "ocishim.values" . | fromYaml).enabled (include "ocishim.installs" .) -}}
# A kubelet can't restart a container of a running pod whose RuntimeClass has gone.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim" "keep" (eq .Values.state "present")) | nindent 2 }}
handler: ocishim
scheduling:
  nodeSelector:
    {{- if eq .Values.state "present" }}
    ocishim/ready: "true" # The installer sets this once the handler works.
    {{- range include "ocishim.pools" . | fromYamlArray }}
    {{- if eq .state "absent" }}
    ocishim/without-{{ .name }}: "true" # The installers of the other pools copy this.
    {{- end }}
    {{- end }}
    {{- else }}
    ocishim/ready: "false" # No node has this. Running pods keep the selector that they got.
    {{- end }}
{{- end }}
