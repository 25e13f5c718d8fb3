#!/bin/sh
# Copies Debian's Python to $1/ID, made to run from /opt/ocishim/python/ID on any Linux node.
# ID depends on the content, so that an upgrade never changes a Python that a launcher uses.
set -eu
python=$(readlink -f /usr/bin/python3)
version=${python##*/}
tree=$1/new
mkdir -p "$tree/bin" "$tree/lib" "$tree/licences"
cp "$python" "$tree/bin/python3"
cp -r "/usr/lib/$version" "$tree/lib/"
cd "$tree/lib/$version"
rm -rf config-* distutils ensurepip idlelib lib2to3 pydoc_data sitecustomize.py test tkinter \
	turtledemo unittest venv
find . -name __pycache__ -prune -exec rm -r {} +
# ocishim imports none of these, and each brings a large library.
(cd lib-dynload && rm -f _codecs_* _crypt* _curses* _dbm* _gdbm* _test* _tk* nis* readline*)
cd "$tree"

for library in $(ldd bin/python3 "lib/$version"/lib-dynload/* | grep -o '/[^ ]* (' | tr -d '(' | sort -u); do
	cp -L "$library" lib/
	dpkg -S "*/${library##*/}" | cut -d: -f1
done | sort -u | while read -r package; do
	cp "/usr/share/doc/$package/copyright" "licences/$package"
done
cp "/usr/share/doc/$version-minimal/copyright" licences/python3

id=$(find . -type f | sort | xargs sha256sum | sha256sum | cut -c-12)
home=/opt/ocishim/python/$id
loader=$(patchelf --print-interpreter bin/python3)
patchelf --set-interpreter "$home/lib/${loader##*/}" bin/python3
# Unlike RUNPATH, the program's RPATH also serves the modules that it loads.
patchelf --force-rpath --set-rpath "$home/lib" bin/python3
"$python" -m compileall -q --invalidation-mode unchecked-hash -d "$home/lib" lib
mv "$tree" "$1/$id"
