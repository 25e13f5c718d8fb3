#!/bin/bash
# Rewrites the files that follow from ocishim/__init__.py's version and from the chart: Chart.yaml,
# and the manifests in examples/kubernetes. `./dev generate` runs it.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' ocishim/__init__.py)
chart=examples/helm/ocishim manifests=examples/kubernetes
sed -Ei "s/^( *(version|appVersion|newTag)): .*/\1: $version/" $chart/Chart.yaml $manifests/kustomization.yaml
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
helm template ocishim $chart -f $manifests/chart-values.yaml --output-dir "$work" >/dev/null
cp "$work"/ocishim/templates/* $manifests
