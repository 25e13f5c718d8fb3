---
# Source: ocishim/templates/runtimeclass.yaml
# A kubelet can't restart a container of a running pod whose RuntimeClass has gone.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
  annotations:
    helm.sh/resource-policy: keep
handler: ocishim
scheduling:
  nodeSelector:
    ocishim/ready: "true" # The installer sets this once the handler works.

