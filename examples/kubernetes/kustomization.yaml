# kubectl apply -k examples/kubernetes; docs/kubernetes.md has the steps around it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - admission.yaml
  - confinement.yaml
  - installer.yaml
  - runtimeclass.yaml
  - status.yaml
images:
  - name: ocishim-installer
    newName: localhost/ocishim-installer # Where you pushed the image.
    newTag: 0.4.0
