#!/bin/bash
# Builds the wheel, the .deb, the .rpm, the chart and their checksums into a folder.
# `./dev package` installs the tools.
set -euo pipefail
umask 022
out=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
python=/usr/bin/python3
version=$($python -B -c 'import ocishim; print(ocishim.__version__)')
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

source=$work/ocishim-$version
mkdir -p "$source" "$out"
tar -c --exclude=__pycache__ LICENSE README.md CHANGELOG.md pyproject.toml ocishim docs examples packaging | tar -xC "$source"
tar -czC "$work" -f "$source.tar.gz" "ocishim-$version"

$python -m pip wheel -q --no-build-isolation --no-deps --no-index -w "$out" "$source.tar.gz"

rpmbuild -bb --quiet --nodeps -D "_topdir $work/rpm" -D "_sourcedir $work" -D "_dbpath $work/db" \
	-D "ocishim_version $version" packaging/ocishim.spec
cp "$work"/rpm/RPMS/noarch/*.rpm "$out"

cd "$source"
cp -r packaging/debian .
cp packaging/ocishim-watch.service debian/ocishim.ocishim-watch.service
cat >debian/changelog <<EOF
ocishim ($version) stable; urgency=medium

  * Release $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -uRd "@$SOURCE_DATE_EPOCH")
EOF
dpkg-buildpackage -b -us -uc >"$work/log" 2>&1 || { cat "$work/log" >&2 && exit 1; }
cp "$work"/*.deb "$out"
helm package --version "$version" --app-version "$version" -d "$out" examples/helm/ocishim >/dev/null

cd "$out"
sha256sum ocishim[-_]"$version"[-_.]* >SHA256SUMS
ls -d "$out"/ocishim[-_]"$version"[-_.]* "$out/SHA256SUMS"
