#!/bin/sh
# Lays out under $1 what both packages hold. $2 is the system's folder for zsh completions.
set -eu
here=packaging
find ocishim -name '*.py' -o -name '*.sh' -o -name '*.cil' | while read -r file; do
	install -Dpm644 "$file" "$1/usr/share/ocishim/$file"
done
install -Dm755 $here/command "$1/usr/bin/ocishim"
install -Dm644 -t "$1/usr/share/ocishim" examples/helm/ocishim/files/alerts.yaml examples/grafana/dashboard.json
PYTHONPATH=. /usr/bin/python3 -B $here/generate.py \
	"$1/usr/share/man/man8" "$1/usr/share/bash-completion/completions/ocishim" "$1$2/_ocishim"
