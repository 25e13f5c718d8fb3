---
# Source: ocishim/templates/access.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
    pod-security.kubernetes.io/enforce: privileged # The only level that allows hostPath.
---
# Source: ocishim/templates/access.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: installer
  namespace: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
automountServiceAccountToken: false
---
# Source: ocishim/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ocishim-installer
  labels:
    app.kubernetes.io/part-of: ocishim
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [ocishim.internal]
    resources: [ocishimnodes]
    verbs: [get, create, update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: ocishim/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ocishim-installer
  labels:
    app.kubernetes.io/part-of: ocishim
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ocishim-installer
subjects:
  - kind: ServiceAccount
    name: installer
    namespace: ocishim
---
# Source: ocishim/templates/access.yaml
# Nodes take turns to restart containerd, and look whether another pool selects them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ocishim-installer-leases
  namespace: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
---
# Source: ocishim/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ocishim-installer-leases
  namespace: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ocishim-installer-leases
subjects:
  - kind: ServiceAccount
    name: installer
    namespace: ocishim
---
# Source: ocishim/templates/access.yaml
# RBAC can't narrow `patch nodes` to one label on the pod's own node, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-installer
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
  variables:
    - name: now
      expression: object.metadata
    - name: was
      expression: oldObject.metadata
  validations:
    - message: the ocishim installer may change only its own node
      expression: >-
        request.userInfo.extra['authentication.kubernetes.io/node-name'] == [variables.now.name]
    - message: the ocishim installer may change only the label ocishim/ready
      expression: >-
        object.spec == oldObject.spec &&
        variables.now.?annotations == variables.was.?annotations &&
        variables.now.?finalizers == variables.was.?finalizers &&
        variables.now.?ownerReferences == variables.was.?ownerReferences &&
        variables.was.labels.all(k, k == 'ocishim/ready' || k in variables.now.labels) &&
        variables.now.labels.all(k, k == 'ocishim/ready' ||
          k in variables.was.labels && variables.was.labels[k] == variables.now.labels[k])
---
# Source: ocishim/templates/access.yaml
# The same for what it reports.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ocishim-reports
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [ocishim.internal]
        apiVersions: [v1]
        resources: [ocishimnodes]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:ocishim:installer'
  validations:
    - message: the ocishim installer may report only for its own node
      expression: >-
        request.userInfo.extra['authentication.kubernetes.io/node-name'] ==
        [request.kind.kind == 'Event' ? dyn(object).source.host : object.metadata.name]
---
# Source: ocishim/templates/access.yaml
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
# Source: ocishim/templates/access.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ocishim-reports
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  policyName: ocishim-reports
  validationActions: [Deny]

