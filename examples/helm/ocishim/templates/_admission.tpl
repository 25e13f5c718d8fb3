{{/*
The start of a policy on pods and their templates, up to the variables that all share. `keys` has
the annotations that look as if they were meant for ocishim. Of an update, only what it changes
counts, so that no policy blocks a deletion or a change of scale.
*/}}
{{- define "ocishim.podPolicy" -}}
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE, UPDATE] # A container gets the annotations that its pod has at its start.
    - apiGroups: [apps]
      apiVersions: [v1]
      resources: [deployments, statefulsets, daemonsets]
      operations: [CREATE, UPDATE]
    - apiGroups: [batch]
      apiVersions: [v1]
      resources: [jobs, cronjobs]
      operations: [CREATE, UPDATE]
variables:
  - name: transition
    expression: "'org.opencontainers.runc.exec.isolated-cpu-affinity-transition'"
  - name: choice
    expression: "'ocishim.exec-cpus'"
  - name: pods # The new one, and any old one.
    expression: >-
      (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,
        request.kind.kind == 'Pod' ? o :
        request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
  - name: spec
    expression: variables.pods[0].spec
  - name: values
    expression: variables.pods[0].?metadata.?annotations.orValue({})
  - name: keys
    expression: >-
      variables.values.filter(k, k.matches(
        '(?i)^ocishim[./_-]|^[a-z]*[.]exec.?cpus?(/|$)|runc[.]exec[.]|isolated.?cpu.?affinity') && (
        size(variables.pods) == 1 || (request.kind.kind == 'Pod' ?
          variables.pods[1].metadata.?annotations[?k].orValue('?') != variables.values[k] :
          variables.pods[0] != variables.pods[1])))
{{- end }}

{{/* Takes a policy's `name`, its `action`, and `keep` if it is to outlast `helm uninstall`. */}}
{{- define "ocishim.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "ocishim.metadata" . | nindent 2 }}
spec:
  policyName: {{ .name }}
  validationActions: [{{ .action }}]
{{- end }}
