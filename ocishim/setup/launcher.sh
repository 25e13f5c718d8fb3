#!@SHELL@
# ocishim launcher, format 1: @HEADER@
#
# Written by `ocishim install`; run that again to change it. It becomes the runtime at once
# unless the call may need ocishim, and holds no policy. Its variables start with `_oci_` because
# assigning to a name that the caller exported would change the runtime's environment.

_oci_runtime=@RUNTIME@

# Most calls end here, before the shell has read any further.
case " $* " in
@BUSY_VERBS@) ;;
*) [ -x "$_oci_runtime" ] && exec "$_oci_runtime" "$@" ;;
esac

_oci_kind=@KIND@
_oci_python=@PYTHON@
_oci_library=@LIBRARY@
_oci_key=@KEY@
_oci_deadline=@DEADLINE@
_oci_default=@DEFAULT@

# Finds the verb, and an exec's state directory and process file. A word that is neither a flag
# nor a container's name is taken for the value of some flag, so new flags do no harm. Anything
# that a probe would not send sets _oci_unusual.
read_call() {
	_oci_verb='' _oci_flag='' _oci_root='' _oci_state='' _oci_process='' _oci_detach='' _oci_unusual=''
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
			@OTHER_VERBS@) _oci_verb=$_oci_word && return ;;
			esac
		else
			case $_oci_word in
			--process) _oci_flag=process ;;
			--pid-file | --console-socket) _oci_flag=other ;;
			--detach | -d) _oci_detach=yes ;;
			-process | --p | -p) _oci_flag=process _oci_unusual=yes ;;
			--process=* | -process=* | --p=* | -p=*) _oci_process=${_oci_word#*=} _oci_unusual=yes ;;
			@EXEC_VALUED@) _oci_flag=other _oci_unusual=yes ;;
			-d* | --d*) _oci_detach=yes _oci_unusual=yes ;;
			'' | . | .. | */*) _oci_unusual=yes ;;
			*)
				_oci_state=${_oci_root:-/run/$_oci_kind}/$_oci_word
				if [ -z "$_oci_root" ] && [ -d "${XDG_RUNTIME_DIR:-/-}/$_oci_kind/$_oci_word" ]; then
					# If both exist, leave it to ocishim to know which the runtime means.
					[ -d "$_oci_state" ] && _oci_state=/- && return
					_oci_state=$XDG_RUNTIME_DIR/$_oci_kind/$_oci_word
				fi
				[ -d "$_oci_state" ] && return
				_oci_state='' _oci_unusual=yes
				;;
			esac
		fi
	done
}

# Whether any of the files matches the pattern $1. Doubt counts as yes.
mentions() {
	# In a subshell, because dash clears its signal mask when it runs a plain command.
	(LC_ALL=C @GREP@ -qE -- "$@") 2>/dev/null
	[ $? -ne 1 ]
}

has_deadline() {
	case $_oci_verb$_oci_detach in
	create | start | execyes) [ -n "$_oci_deadline" ] ;;
	*) false ;;
	esac
}

# Whether the container is sure to have neither the annotation nor an execCPUAffinity of its own.
is_plain() {
	[ -e "$_oci_state/ocishim.plain" ] && return
	[ -e "$_oci_state/ocishim.annotated" ] && return 1
	if [ -f "$_oci_state/status" ]; then
		# crun keeps config.json as it came, where the key may be spelled with escapes.
		set -- 'isolated-cpu-affinity-transition|\\u00(2[dDeE]|[67])' "$_oci_state/config.json"
	else
		set -- 'isolated-cpu-affinity-transition|"execCPUAffinity"' "$_oci_state/state.json"
		_oci_bundle=$(LC_ALL=C @GREP@ -o -- '"bundle=[^"]*' "$2" 2>/dev/null)
		_oci_bundle=${_oci_bundle#\"bundle=}
		[ -f "$_oci_bundle/config.json" ] && set -- "$@" "$_oci_bundle/config.json"
	fi
	mentions "$@" && return 1
	true 2>/dev/null >"$_oci_state/ocishim.plain"
	return 0
}

may_need_placing() {
	[ -n "$_oci_state" ] || return
	[ -n "$_oci_default" ] || ! is_plain && return
	# Before 1.3 runc ignores a caller's execCPUAffinity. A pipe is not ours to read here.
	[ -n "$_oci_process" ] && [ ! -f "$_oci_state/status" ] &&
		{ [ ! -f "$_oci_process" ] || mentions '"execCPUAffinity"' "$_oci_process"; }
}

same_age() {
	# shellcheck disable=SC3013
	[ -e "$1" ] && [ -e "$2" ] && [ ! "$1" -nt "$2" ] && [ ! "$1" -ot "$2" ]
}

# Whether the note on stdin still holds; ocishim/replay.py has its format.
note_holds() {
	read -r _oci_noted && [ "$_oci_noted" = "$_oci_key" ] || return
	read -r _oci_caller && read -r _oci_mask && read -r _oci_handoff || return
	while read -r _oci_path && IFS='' read -r _oci_noted; do
		IFS='' read -r _oci_now <"$_oci_path" || [ -r "$_oci_path" ] || return
		[ "$_oci_now" = "$_oci_noted" ] || return
	done
	while read -r _oci_name _oci_now && [ "$_oci_name" != Cpus_allowed_list: ]; do
		:
	done </proc/self/status
	[ "$_oci_now" = "$_oci_caller" ]
}

# Once Python has taken this process over there is no way back, so it gets a trial run, unless
# it has served this container before and is as old as the stamp from the install.
python_works() {
	[ -x "$_oci_python" ] || return
	[ -e "$_oci_state/ocishim.annotated" ] && [ -r @LANDMARK@ ] &&
		same_age "$_oci_python" "$_oci_library/stamp" && return
	{ [ "$("$_oci_python" -I -S -c 'print(6 * 7)')" = 42 ]; } 2>/dev/null </dev/null
}

# Becomes Python, running the code $1 with the other arguments in `args`.
become_python() {
	_oci_code=$1
	shift
	exec "$_oci_python" -I -S -B -X utf8 -c '
import marshal, posix, sys
_, library, *args = sys.argv
def load():
    pack = f"{library}/{sys.implementation.cache_tag}.pack"
    if not posix.access(pack, posix.F_OK):
        return sys.path.insert(0, library)
    with open(pack, "rb", 0) as file:
        code, table = marshal.loads(file.read())
    exec(code, names := {"__name__": "pack"})
    names["enable"](library, table)
'"$_oci_code" "$_oci_library" "$@"
}

# Puts the process spec on descriptor 9, with the noted execCPUAffinity added.
replay_spec() {
	{ command exec 9<<EOF; } 2>/dev/null
{"execCPUAffinity":$_oci_handoff,${_oci_spec#?}
EOF
}

# Starts the gate's helper beside runc rather than before it. runc waits for its process spec,
# which comes down a pipe on descriptor 9 once the helper is ready, or dead. An empty
# here-document is the shell's one way to a pipe whose reader is the shell itself.
replay_gate() {
	{ command exec 9<<EOF; } 2>/dev/null || return
EOF
	if [ ! -p /proc/self/fd/9 ]; then
		exec 9<&-
		return 1
	fi
	{
		become_python 'load(); from ocishim.handoff.gate import attend; attend(*args)' \
			$$ "$_oci_state" "$_oci_handoff" |
			{ exec 9<&- && read -r _oci_now || printf '%s\n' "$_oci_spec"; } &
	} >/proc/self/fd/9 2>/dev/null
}

# Repeats the plan that ocishim made for an earlier exec, or returns.
replay() {
	[ -z "$_oci_unusual${LISTEN_FDS-}" ] && [ -f "$_oci_process" ] && [ ! -e /proc/self/fd/9 ] &&
		[ -x @TASKSET@ ] && same_age "$_oci_state/ocishim.replay" "$_oci_runtime" &&
		note_holds 2>/dev/null <"$_oci_state/ocishim.replay" &&
		_oci_spec=$(@CAT@ 2>/dev/null <"$_oci_process") || return
	case $_oci_spec in
	*[Uu][Aa][Ff][Ff][Ii][Nn][Ii][Tt][Yy]\"*) return ;; # The caller's own wins.
	'{"'*'}' | '{'[[:space:]]*\"*'}') ;;
	*) return ;;
	esac
	case $_oci_handoff in
	'') exec "$_oci_runtime" "$@" ;;
	'{'*) replay_spec || return ;;
	*) replay_gate || return ;;
	esac
	for _oci_word; do
		shift
		[ "$_oci_flag $_oci_word" = "--process $_oci_process" ] && _oci_word=/proc/self/fd/9
		set -- "$@" "$_oci_word"
		_oci_flag=$_oci_word
	done
	[ "$_oci_mask" = "$_oci_caller" ] && exec "$_oci_runtime" "$@"
	exec @TASKSET@ -c "$_oci_mask" "$_oci_runtime" "$@"
}

read_call "$@"
# A missing runtime is work too: the caller needs to find the reason in its log.
if [ -x "$_oci_runtime" ] && ! has_deadline; then
	replay "$@"
	may_need_placing || exec "$_oci_runtime" "$@"
fi
python_works || exec "$_oci_runtime" "$@"

# Python ignores some signals as it starts; this line tells it which the caller had ignored.
{ read -r _oci_stat </proc/self/stat; } 2>/dev/null
become_python '
try:
    load()
    from ocishim.front import launch
    launch(args)
finally:  # Only reached if the installed files are broken.
    import _signal
    for number in _signal.SIGPIPE, _signal.SIGXFSZ:
        _signal.signal(number, _signal.SIG_DFL)
    posix.execv(args[1], args[1:2] + args[7:])
' "${_oci_stat-}" @SETTINGS@ "$@"
