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
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    resourceNames: [ocishim]
    verbs: [get]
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

