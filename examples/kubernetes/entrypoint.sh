#!/bin/sh
# Runs ocishim chrooted into the node. /tmp in there is the pod's emptyDir.
# Called as `ocishim`, by `kubectl exec`, it runs that command on the node.
set -eu
node=/host
action=${ACTION:-install}
[ "${0##*/}" != ocishim ] || action="command"
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin

# verify starts execs and traces them, which takes the node's namespaces and all capabilities.
# With its default dependencies, the unit would start and await all that sysinit.target wants.
# SELinux lets systemd start a shell, and not a script in a lib folder.
if [ "$action" = command ] && [ "${1-}" = verify ]; then
	exec chroot "$node" systemd-run --wait --pipe --collect --quiet -p DefaultDependencies=no \
		/bin/sh "${NODE_COMMAND:?run this in the pod of the installer}" "$@"
fi

is_fit() {
	chroot "$node" "$1" -I -S -B -c '
import compileall, ctypes, http.client, ssl, sys
sys.exit(sys.version_info < (3, 9))' 2>/dev/null
}

python=python3
if ! is_fit "$python"; then
	home=/opt/ocishim/python/$(ls /python)
	python=$home/bin/python3
	if [ "$action" != watch ] && [ "$action" != command ] && [ "${OBSERVE_ONLY-}" != true ]; then
		if ! is_fit "$python"; then
			rm -rf "${node:?}$home" "$node$home.new"
			mkdir -p "$node${home%/*}"
			cp -a /python/* "$node$home.new"
			mv "$node$home.new" "$node$home"
		fi
		set -- --python "$python" "$@"
	fi
	if ! is_fit "$python"; then
		echo "ocishim: this node has no python3 of 3.9 or later, and $python does not run;" \
			"see that the installer has run without observeOnly, and that /opt/ocishim is not mounted noexec" >&2
		exit 1
	fi
fi

if [ "$action" != command ]; then
	rm -rf "$node/tmp/ready" "$node/tmp/code"
	cp -r /code "$node/tmp/code"
fi
main='from ocishim.cli import main; main()'
if [ "$action" = watch ]; then
	main='from ocishim.kubernetes.watch import main; main()'
	set -- watch "$@"
elif [ "$action" != command ]; then
	main='from ocishim.kubernetes.main import main; main(*sys.argv[1:])'
	set -- "$action" /tmp "$@"
fi
exec chroot "$node" "$python" -I -S -B -u -X utf8 -c \
	"import sys; sys.path.insert(0, '/tmp/code'); $main" "$@"
