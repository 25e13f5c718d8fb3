#!@SHELL@
# ocishim launcher, format 1: @HEADER@
#
# Written by `ocishim install`; run that again to change it. It becomes the runtime at once
# unless the call may need ocishim, and decides nothing else. Its variables start with `_oci_`
# because assigning to a name that the caller exported would change the runtime's environment.

_oci_runtime=@RUNTIME@
_oci_kind=@KIND@
_oci_python=@PYTHON@
_oci_grep=@GREP@
_oci_library=@LIBRARY@
_oci_deadline=@DEADLINE@
_oci_default=@DEFAULT@

# Whether any of the files matches $_oci_pattern. Doubt counts as yes.
mentions() {
	LC_ALL=C "$_oci_grep" -qE -- "$_oci_pattern" "$@" 2>/dev/null
	[ $? -ne 1 ]
}

# Whether an exec in the container whose state directory is $1 may need ocishim.
concerns() {
	[ -n "$_oci_default" ] && return
	[ -n "$_oci_deadline" ] && [ -n "$_oci_detach" ] && return
	if [ ! -f "$1/state.json" ]; then
		# crun keeps config.json as it came, where the key may be spelled with escapes.
		_oci_pattern='isolated-cpu-affinity-transition|\\u00(2[dDeE]|[67])'
		mentions "$1/config.json"
		return
	fi
	# Before 1.3 runc ignores execCPUAffinity, so look at the spec that the exec will use.
	_oci_pattern='isolated-cpu-affinity-transition|"execCPUAffinity"'
	if [ -z "$_oci_process" ]; then
		_oci_process=$(LC_ALL=C "$_oci_grep" -o -- '"bundle=[^"]*' "$1/state.json" 2>/dev/null)
		_oci_process=${_oci_process#\"bundle=}/config.json
	fi
	[ ! -f "$_oci_process" ] || mentions "$1/state.json" "$_oci_process"
}

# Whether this call may need ocishim. A word that is neither a flag nor the name of a container
# is taken for the value of some flag, so flags that come with later runtimes do no harm.
has_work() {
	_oci_verb='' _oci_flag='' _oci_root='' _oci_process='' _oci_detach=''
	for _oci_word; do
		if [ -n "$_oci_flag" ]; then
			case $_oci_flag in
			root) _oci_root=$_oci_word ;;
			process) _oci_process=$_oci_word ;;
			esac
			_oci_flag=''
		elif [ -z "$_oci_verb" ]; then
			case $_oci_word in
			--root | -root) _oci_flag=root ;;
			--root=* | -root=*) _oci_root=${_oci_word#*=} ;;
			@GLOBAL_VALUED@) _oci_flag=other ;;
			exec) _oci_verb='exec' ;;
			create | start)
				[ -n "$_oci_deadline" ]
				return
				;;
			@OTHER_VERBS@) return 1 ;;
			esac
		else
			case $_oci_word in
			--process | -process | --p | -p) _oci_flag=process ;;
			--process=* | -process=* | --p=* | -p=*) _oci_process=${_oci_word#*=} ;;
			@EXEC_VALUED@) _oci_flag=other ;;
			-d* | --d*) _oci_detach=yes ;;
			'' | . | .. | */*) ;;
			*)
				if [ -z "$_oci_root" ] && [ -d "${XDG_RUNTIME_DIR:-/-}/$_oci_kind/$_oci_word" ]; then
					# Only ocishim knows whether the runtime heeds that variable.
					[ -d "/run/$_oci_kind/$_oci_word" ] && return
					_oci_root=$XDG_RUNTIME_DIR/$_oci_kind
				fi
				if [ -d "${_oci_root:-/run/$_oci_kind}/$_oci_word" ]; then
					concerns "${_oci_root:-/run/$_oci_kind}/$_oci_word"
					return
				fi
				;;
			esac
		fi
	done
	return 1
}

# Once Python has taken this process over there is no way back, so a Python that has changed
# since the install gets a trial run. The stamp has the modification time that it had then.
# shellcheck disable=SC3013
python_works() {
	[ -x "$_oci_python" ] || return
	[ -r @LANDMARK@ ] && [ -e "$_oci_library/stamp" ] &&
		[ ! "$_oci_python" -nt "$_oci_library/stamp" ] &&
		[ ! "$_oci_python" -ot "$_oci_library/stamp" ] && return
	[ "$("$_oci_python" -I -S -c 'print(6 * 7)' 2>/dev/null </dev/null)" = 42 ]
}

# A missing runtime is work too: the caller needs to find the reason in its log.
if { [ ! -x "$_oci_runtime" ] || has_work "$@"; } && python_works; then
	# Python ignores some signals as it starts; this line tells it which the caller had.
	{ read -r _oci_stat </proc/self/stat; } 2>/dev/null
	exec "$_oci_python" -I -S -B -X utf8 -c '
import sys
try:
    sys.path.insert(0, sys.argv[1])
    from ocishim.front import launch
    launch(sys.argv[2:])
finally:
    import _signal, posix
    for number in _signal.SIGPIPE, _signal.SIGXFSZ: _signal.signal(number, _signal.SIG_DFL)
    posix.execv(sys.argv[3], sys.argv[3:4] + sys.argv[8:])
' "$_oci_library" "${_oci_stat-}" @SETTINGS@ "$@"
fi
exec "$_oci_runtime" "$@"
