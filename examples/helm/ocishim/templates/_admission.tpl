{{/*
The start of a policy on pods and their templates, up to the variables that all share. `keys` has
the annotations that look as if they were meant for ocishim. Of an update, only what it changes
counts, so that no policy blocks a deletion or a change of scale. With `everyWay` it also sees the
subresources: the API server takes annotations from a status, and copies those of a Binding.
*/}}
{{- define "ocishim.podPolicy" -}}
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods{{ if .everyWay }}, pods/status, pods/resize, pods/ephemeralcontainers, pods/binding, bindings{{ end }}]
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
        request.kind.kind in ['Pod', 'Binding'] ? o :
        request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
  - name: spec
    expression: variables.pods[0].spec
  - name: values
    expression: variables.pods[0].?metadata.?annotations.orValue({})
  - name: keys
    expression: >-
      variables.values.filter(k, k.matches(
        '(?i)^ocishim[./_-]|^[a-z]*[.]exec.?cpus?(/|$)|^[^/]*(runc[.]exec[.]|isolated.?cpu.?affinity)') && (
        size(variables.pods) == 1 || (request.kind.kind == 'Pod' ?
          variables.pods[1].metadata.?annotations[?k].orValue('?') != variables.values[k] :
          variables.pods[0] != variables.pods[1])))
{{- end }}

{{/* The middle of a policy on the installer's requests, with the variables that all share. */}}
{{- define "ocishim.installerPolicy" -}}
matchConditions:
  - name: by-the-installer
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace }}:installer'
variables:
  - name: node
    expression: request.userInfo.extra['authentication.kubernetes.io/node-name'][0]
  - name: now
    expression: dyn(object)
  - name: was
    expression: dyn(oldObject)
  - name: labels
    expression: "[variables.now, variables.was].map(o, o == null ? dyn({}) : o.metadata.?labels.orValue({}))"
  - name: keepsMetadata
    expression: >-
      ['annotations', 'finalizers', 'ownerReferences'].all(k,
        variables.now.metadata[?k] == variables.was.metadata[?k])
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
