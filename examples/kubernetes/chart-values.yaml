# With these values `./dev generate` renders this folder's manifests from the chart.
image:
  repository: ocishim-installer
nodeSelector:
  ocishim/install: "true"
