---
# Source: ocishim/templates/admission.yaml
# Who may ask for shared CPUs. It stays for as long as the nodes' offer does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-shared
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConditions:
    - name: limited
      expression: "false"
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, pods/resize, pods/ephemeralcontainers, pods/binding, bindings]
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
  validations:
    # Anywhere in the value, as a launcher takes more characters for white space than trim() does.
    - expression: "!variables.keys.exists(k, k.startsWith(variables.choice) && variables.values[k].matches('(?i)shared|auto'))"
      message: this namespace may not ask for shared CPUs, as shared and auto do; use idle, or ask the cluster's operator
---
# Source: ocishim/templates/admission.yaml
# A bad value would fail each probe, and a bad key would leave the pod unprotected.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-annotations
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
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
# Source: ocishim/templates/admission.yaml
# These pods run, but don't get what they ask for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-advice
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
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
        variables.spec.?runtimeClassName.orValue('').startsWith('ocishim')
      message: "this pod asks for a transition, but will not pass through ocishim; give it runtimeClassName: ocishim"
    - expression: >-
        size(variables.asking) > 0 ||
        !variables.keys.exists(k, k.startsWith(variables.choice) && variables.values[k].trim() != '')
      messageExpression: >-
        variables.choice + ' has no effect without a transition; add the annotation ' +
        variables.transition + ': definitive'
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
# Source: ocishim/templates/admission.yaml
# A node keeps the label that the RuntimeClass selects while a pod needs it, so only a cordon keeps
# new ones away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-leaving
  labels:
    app.kubernetes.io/part-of: ocishim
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
# Source: ocishim/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-shared
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-shared
  validationActions: [Deny]
---
# Source: ocishim/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-annotations
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-annotations
  validationActions: [Deny]
---
# Source: ocishim/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-advice
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-advice
  validationActions: [Warn]
---
# Source: ocishim/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-leaving
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-leaving
  validationActions: [Deny]

