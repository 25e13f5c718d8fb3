---
# Source: ocishim/templates/confinement.yaml
# RBAC can't narrow the installer's rights to its own node, so these policies do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-installer
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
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
          object.spec.?taints.orValue([]) == variables.taints.filter(t, t.key != ''))
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-reports
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [ocishim.internal], apiVersions: [v1], resources: [ocishimnodes], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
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
# Source: ocishim/templates/confinement.yaml
# An Event does not say where its pod runs. So this is checked against each pod of the namespace,
# and the label spares all other Events that work.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-pod-events
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels: {ocishim/about: Pod}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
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
  validations:
    - message: the ocishim installer may report only for its own node
      expression: >-
        params.spec.?nodeName.orValue('') == variables.node ||
        params.metadata.name != object.involvedObject.name && params.metadata.uid != object.involvedObject.uid
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-turns
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "ocishim"}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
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
    - name: holder
      expression: object.?spec.?holderIdentity.orValue('')
  validations:
    - message: the ocishim installer may take and end turns only for its own node
      expression: >-
        variables.holder == variables.node || variables.holder == '' &&
        (oldObject == null || oldObject.?spec.?holderIdentity.orValue('') == variables.node)
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-installer
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-installer
  validationActions: [Deny]
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-reports
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-reports
  validationActions: [Deny]
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-pod-events
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-pod-events
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
---
# Source: ocishim/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-turns
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-turns
  validationActions: [Deny]

