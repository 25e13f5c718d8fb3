{{- $values := include "ocishim.values" . | fromYaml }}
{{- if $values.enabled }}
{{- $action := eq $values.admission.mode "warn" | ternary "Warn" "Deny" }}
{{- $limit := $values.admission.sharedNamespaces }}
{{- /* Helm would never delete a policy that it keeps, so without a limit this one is idle. */}}
{{- $shared := dict "name" "ocishim-shared" "action" $action "keep" (and $limit (eq $values.state "present")) -}}
# Who may ask for shared CPUs. It stays for as long as the nodes' offer does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" $shared | nindent 2 }}
spec:
  matchConditions:
    - name: limited
      expression: {{ empty $limit | ternary "false" (printf "!(request.namespace in %s)" (toJson $limit)) | quote }}
  {{- include "ocishim.podPolicy" (dict "everyWay" true) | nindent 2 }}
  validations:
    # Anywhere in the value, as a launcher takes more characters for white space than trim() does.
    - expression: "!variables.keys.exists(k, k.startsWith(variables.choice) && variables.values[k].matches('(?i)shared|auto'))"
      message: this namespace may not ask for shared CPUs, as shared and auto do; use idle, or ask the cluster's operator
---
{{ include "ocishim.binding" $shared }}
{{- if and $values.admission.enabled (eq $values.state "present") (include "ocishim.installs" .) }}
{{- $hasHandler := false }}
{{- $hasTransition := false }}
{{- range include "ocishim.pools" . | fromYamlArray }}
{{- $hasHandler = or $hasHandler .defaultHandler }}
{{- $hasTransition = or $hasTransition .install.auto (ne .install.defaultTransition "") }}
{{- end }}
---
# A bad value would fail each probe, and a bad key would leave the pod unprotected.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-annotations") | nindent 2 }}
spec:
  {{- include "ocishim.podPolicy" dict | nindent 2 }}
    - name: ends
      expression: >-
        [''] + variables.spec.containers.map(c, '/' + c.name) +
        variables.spec.?initContainers.orValue([]).map(c, '/' + c.name)
    - name: badKeys # A template may name a container that a webhook adds to its pods.
      expression: >-
        variables.keys.filter(k, ![variables.transition, variables.choice].exists(start,
          variables.ends.exists(e, k == start + e) ||
          request.kind.kind != 'Pod' && k.startsWith(start + '/')))
    - name: badValues
      expression: >-
        variables.keys.filter(k, !(variables.values[k].trim().lowerAscii() in (
          k.startsWith(variables.transition) ? ['', 'temporary', 'definitive'] :
          ['', 'first', 'last', 'first-core', 'housekeeping', 'idle', 'shared', 'auto'])))
  validations:
    - expression: size(variables.badKeys) == 0
      messageExpression: >-
        'ocishim has no annotation ' + variables.badKeys[0] + '; use ' + variables.transition +
        ' or ' + variables.choice + ', alone or with / and the name of a container of this pod'
    - expression: size(variables.badValues) == 0
      messageExpression: >-
        'bad value in annotation ' + variables.badValues[0] + '; use ' + (
          variables.badValues[0].startsWith(variables.transition) ? 'temporary or definitive' :
          'first, last, first-core, housekeeping, idle, shared or auto')
---
{{ include "ocishim.binding" (dict "name" "ocishim-annotations" "action" $action) }}
---
# These pods run, but don't get what they ask for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-advice") | nindent 2 }}
spec:
  {{- include "ocishim.podPolicy" dict | nindent 2 }}
    - name: containers
      expression: variables.spec.containers + variables.spec.?initContainers.orValue([])
    - name: asking # The containers that have a transition.
      expression: >-
        size(variables.keys) == 0 ? [] : variables.containers.filter(c,
          variables.values[?(variables.transition + '/' + c.name)].orValue(
            variables.values[?variables.transition].orValue('')).trim() != '')
    - name: needsNoCheck # With a claim, or resources for the whole pod, other rules give CPUs.
      expression: >-
        size(variables.asking) == 0 || has(variables.spec.resourceClaims) ||
        has(variables.spec.resources)
  validations:
    - expression: >-
        size(variables.asking) == 0 ||
        variables.spec.?runtimeClassName.orValue('{{ $hasHandler | ternary "ocishim" "" }}').startsWith('ocishim')
      message: "this pod asks for a transition, but will not pass through ocishim; give it runtimeClassName: ocishim"
    {{- if not $hasTransition }}
    - expression: >-
        size(variables.asking) > 0 ||
        !variables.keys.exists(k, k.startsWith(variables.choice) && variables.values[k].trim() != '')
      messageExpression: >-
        variables.choice + ' has no effect without a transition; add the annotation ' +
        variables.transition + ': definitive'
    {{- end }}
    - expression: >-
        variables.needsNoCheck || variables.containers.all(c, ['cpu', 'memory'].all(r,
          c.?resources.?limits[?r].hasValue() && quantity(string(c.resources.limits[r])).compareTo(
            quantity(string(c.resources.?requests[?r].orValue(c.resources.limits[r])))) == 0))
      message: this pod asks for a transition, but is not Guaranteed and gets no CPUs of its own; give each container limits for cpu and memory, and equal requests
    - expression: >-
        variables.needsNoCheck || variables.asking.exists(c,
          quantity(string(c.?resources.?limits.?cpu.orValue('1'))).isInteger())
      message: this pod asks for a transition, but gets no CPUs of its own; give its container a whole number of CPUs
    - expression: >-
        request.kind.kind == 'Pod' || variables.keys.all(k,
          !k.contains('/') || variables.containers.exists(c, k.endsWith('/' + c.name)))
      message: an annotation of ocishim's names a container that this template lacks; its pods are rejected unless a webhook adds that
    - expression: >-
        request.kind.kind == 'Pod' || variables.transition in variables.values ||
        !(variables.transition in object.metadata.?annotations.orValue({}))
      message: ocishim's annotations have no effect here; put them in the metadata of the pod's template
---
{{ include "ocishim.binding" (dict "name" "ocishim-advice" "action" "Warn") }}
---
# A node keeps the label that the RuntimeClass selects while a pod needs it, so only a cordon keeps
# new ones away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-leaving") | nindent 2 }}
spec:
  matchConstraints:
    objectSelector:
      matchLabels: {ocishim/state: absent, ocishim/ready: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  validations:
    - expression: >-
        object.spec.?unschedulable.orValue(false) ||
        oldObject.metadata.?labels[?'ocishim/state'].orValue('') == 'absent'
      message: this node would still take new pods that need ocishim; drain or cordon it first
---
{{ include "ocishim.binding" (dict "name" "ocishim-leaving" "action" $action) }}
{{- end }}
{{- end }}
