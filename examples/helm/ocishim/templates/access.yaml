{{- $values := include "ocishim.values" . | fromYaml }}
{{- if $values.enabled }}
{{- if $values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace }}
  labels:
    app.kubernetes.io/part-of: ocishim
    pod-security.kubernetes.io/enforce: privileged # The only level that allows hostPath.
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ocishim.metadata" (dict "name" "installer" "namespace" .Values.namespace) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer") | nindent 2 }}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ocishim-installer
subjects:
  - kind: ServiceAccount
    name: installer
    namespace: {{ .Values.namespace }}
---
# Nodes take turns to restart containerd, and look whether another pool selects them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer-leases" "namespace" .Values.namespace) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer-leases" "namespace" .Values.namespace) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ocishim-installer-leases
subjects:
  - kind: ServiceAccount
    name: installer
    namespace: {{ .Values.namespace }}
---
# RBAC can't narrow `patch nodes` to one label on the pod's own node, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-installer") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-installer
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace }}:installer'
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
{{ include "ocishim.binding" (dict "name" "ocishim-installer" "action" "Deny") }}
---
# The same for what it reports.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishim-reports") | nindent 2 }}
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
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace }}:installer'
  validations:
    - message: the ocishim installer may report only for its own node
      expression: >-
        request.userInfo.extra['authentication.kubernetes.io/node-name'] ==
        [request.kind.kind == 'Event' ? dyn(object).source.host : object.metadata.name]
---
{{ include "ocishim.binding" (dict "name" "ocishim-reports" "action" "Deny") }}
{{- end }}
