#!/bin/sh
# Puts Debian's Python for the architecture $2, or for this one, in $1/ID. It is made to run from
# /opt/ocishim/python/ID on any Linux node. ID depends on the content, so that an upgrade never
# changes a Python that a launcher uses.
set -eu
python=$(readlink -f /usr/bin/python3)
version=${python##*/}
architecture=${2:-$(dpkg --print-architecture)}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

mkdir -p "$work/lists/partial" "$work/archives/partial"
touch "$work/status"
apt() {
	apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" \
		-o "Dir::Cache=$work" -o "Dir::State::lists=$work/lists" \
		-o "Dir::State::status=$work/status" -o APT::Sandbox::User=root "$@" >&2
}
apt update
apt install --download-only --no-install-recommends -y "$version"
for deb in "$work"/archives/*.deb; do
	package=${deb##*/}
	dpkg-deb -x "$deb" "$work/${package%%_*}.d"
done

tree=$1/new
mkdir -p "$tree/bin" "$tree/lib" "$tree/licences"
cp "$work/$version-minimal.d$python" "$tree/bin/python3"
cp "$work/$version-minimal.d/usr/share/doc/$version-minimal/copyright" "$tree/licences/python3"
for part in minimal stdlib; do cp -r "$work/lib$version-$part.d/usr/lib/$version" "$tree/lib/"; done
cd "$tree/lib/$version"
rm -rf config-* distutils ensurepip idlelib lib2to3 pydoc_data sitecustomize.py test tkinter \
	turtledemo unittest venv
# ocishim imports none of these, and each brings a large library.
(cd lib-dynload && rm -f _codecs_* _crypt* _curses* _dbm* _gdbm* _test* _tk* nis* readline*)
cd "$tree"

# `ldd` would have to run them.
add_libraries() {
	for name in $(patchelf --print-needed "$1"); do
		[ ! -e "lib/$name" ] || continue
		library=$(find "$work"/*.d -path "*-linux-gnu*/$name" | head -n 1)
		package=${library#"$work"/} && package=${package%%.d/*}
		cp -L "$library" lib/
		cp "$work/$package.d/usr/share/doc/$package/copyright" "licences/$package"
		(add_libraries "lib/$name")
	done
}
for file in bin/python3 "lib/$version"/lib-dynload/*; do add_libraries "$file"; done

id=$(find . -type f | sort | xargs sha256sum | sha256sum | cut -c-12)
home=/opt/ocishim/python/$id
loader=$(patchelf --print-interpreter bin/python3)
patchelf --set-interpreter "$home/lib/${loader##*/}" bin/python3
# Unlike RUNPATH, the program's RPATH also serves the modules that it loads.
patchelf --force-rpath --set-rpath "$home/lib" bin/python3
"$python" -m compileall -q --invalidation-mode unchecked-hash -d "$home/lib" lib
mv "$tree" "$1/$id"
