{{- $values := include "ocishim.values" . | fromYaml }}
{{- if $values.enabled -}}
# RBAC can't narrow the installer's rights to its own node, so these policies do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  {{- include "ocishim.installerPolicy" . | nindent 2 }}
    - name: taints
      expression: oldObject.spec.?taints.orValue([])
  validations:
    - message: the ocishim installer may change only its own node
      expression: object.metadata.name == variables.node
    - message: the ocishim installer may change only the label ocishim/ready, those that go with it, and the start-up taint
      expression: >-
        variables.keepsMetadata &&
        variables.labels.all(one, one.all(k, k == 'ocishim/ready' || k.startsWith('ocishim/without-') ||
          variables.labels[0][?k] == variables.labels[1][?k])) &&
        [variables.now.spec, variables.was.spec].all(one, one.all(k, k == 'taints' ||
          variables.now.spec[?k] == variables.was.spec[?k])) &&
        (object.spec.?taints.orValue([]) == variables.taints ||
          object.spec.?taints.orValue([]) == variables.taints.filter(t, t.key != '{{ $values.startupTaint }}'))
---
{{ include "ocishim.binding" (dict "name" "ocishim-installer" "action" "Deny") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-reports") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [ocishim.internal], apiVersions: [v1], resources: [ocishimnodes], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  {{- include "ocishim.installerPolicy" . | nindent 2 }}
    - name: kind
      expression: request.kind.kind
    - name: subject
      expression: variables.now.involvedObject
  validations:
    - message: the ocishim installer may report only for its own node
      expression: >-
        variables.kind == 'OcishimNode' ? object.metadata.name == variables.node :
        variables.kind == 'Pod' ? variables.was.spec.?nodeName.orValue('') == variables.node :
        variables.now.?source.?host.orValue('') == variables.node && !has(variables.now.related) && (
          variables.subject.?kind.orValue('') == 'Node' ?
          variables.subject.name == variables.node && variables.subject.uid == variables.node :
          variables.subject.?kind.orValue('') == 'Pod' && variables.subject.namespace == request.namespace &&
          variables.labels[0][?'ocishim/about'].orValue('') == 'Pod')
    - message: the ocishim installer may change only the condition ocishim/Protected of a pod
      expression: >-
        variables.kind != 'Pod' || variables.keepsMetadata && variables.labels[0] == variables.labels[1] &&
        [variables.now.status, variables.was.status].all(one, one.all(k, k == 'conditions' ||
          variables.now.status[?k] == variables.was.status[?k])) &&
        variables.now.status.?conditions.orValue([]).filter(c, c.type != 'ocishim/Protected') ==
        variables.was.status.?conditions.orValue([]).filter(c, c.type != 'ocishim/Protected')
---
{{ include "ocishim.binding" (dict "name" "ocishim-reports" "action" "Deny") }}
---
# An Event does not say where its pod runs. So this is checked against each pod of the namespace,
# and the label spares all other Events that work.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-pod-events") | nindent 2 }}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels: {ocishim/about: Pod}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  {{- include "ocishim.installerPolicy" . | nindent 2 }}
  validations:
    - message: the ocishim installer may report only for its own node
      expression: >-
        params.spec.?nodeName.orValue('') == variables.node ||
        params.metadata.name != object.involvedObject.name && params.metadata.uid != object.involvedObject.uid
---
{{ include "ocishim.binding" (dict "name" "ocishim-pod-events" "action" "Deny") }}
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-turns") | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.namespace }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  {{- include "ocishim.installerPolicy" . | nindent 2 }}
    - name: holder
      expression: object.?spec.?holderIdentity.orValue('')
  validations:
    - message: the ocishim installer may take and end turns only for its own node
      expression: >-
        variables.holder == variables.node || variables.holder == '' &&
        (oldObject == null || oldObject.?spec.?holderIdentity.orValue('') == variables.node)
---
{{ include "ocishim.binding" (dict "name" "ocishim-turns" "action" "Deny") }}
{{- end }}
