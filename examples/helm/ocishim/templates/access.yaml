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
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    resourceNames: [ocishim]
    verbs: [get]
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
{{- end }}
