#!@SHELL@
# ocishim launcher, format 2: @HEADER@
#
# Written by `ocishim install`; run that again to change it. It recognises the calls that engines
# send, repeats what Python has decided for them, and leaves all else to Python.
#
# Variables start with `_oci_`, because assigning to one that the caller exported would change
# the runtime's environment. Programs run in subshells, or dash would clear the signal mask.

_oci_runtime=@RUNTIME@
case " $* " in
@OUR_VERBS@) ;;
*) [ -x "$_oci_runtime" ] && exec "$_oci_runtime" "$@" ;;
esac

_oci_nl='
'

# Whether this is an exec in a shape that an engine sends. Looks for the container either way.
recognise() {
	_oci_root='' _oci_verb='' _oci_process='' _oci_detach='' _oci_state='' _oci_bundle=''
	while [ $# -gt 1 ]; do
		case $_oci_verb:$1 in
		:--root) _oci_root=$2 && shift ;;
		:--root=*) _oci_root=${1#*=} ;;
		:--log | :--log-format | :--cgroup-manager | :--criu | exec:--pid-file | exec:--console-socket) shift ;;
		:--log=* | :--log-format=* | :--systemd-cgroup | :--debug) ;;
		exec:--pid-file=* | exec:--console-socket=* | exec:--tty) ;;
		:exec | :start | :create | :run | :update | :checkpoint) _oci_verb=$1 ;;
		create:--bundle | run:--bundle) _oci_bundle=$2 && shift ;;
		create:--bundle=* | run:--bundle=*) _oci_bundle=${1#*=} ;;
		create:--pid-file | create:--console-socket | create:--preserve-fds | update:--resources) shift ;;
		create:--no-pivot | create:--no-new-keyring | update:--resources=*) ;;
		exec:--process) _oci_process=$2 && shift ;;
		exec:--detach | exec:-d) _oci_detach=yes ;;
		*) break ;;
		esac
		shift
	done
	_oci_shape=$_oci_verb:$#:${1-}
	_oci_root=${_oci_root:-${XDG_RUNTIME_DIR:-/run}/@KIND@}
	for _oci_word; do
		case $_oci_word in '' | [-.]* | */*) continue ;; esac
		[ -O "$_oci_root/$_oci_word" ] && _oci_state=$_oci_root/$_oci_word && break
	done
	[ "$_oci_verb:$_oci_state" = "exec:$_oci_root/${1-}" ]
}

# Whether config.json certainly names no transition, even with escapes, and has no hook of ours.
is_plain() {
	[ -f "$1" ] || return
	(exec @GREP@ -Eqs -- 'affinity-transition[/"]|ocishim-hook|\\u00(2[dDfF]|[67])' "$1") 2>/dev/null
	[ $? = 1 ]
}

stamp() { TZ=UTC0 LC_ALL=C exec @STAT@ -Lc '%i %z' -- "$@"; }

# Whether a note has the runtime's modification time.
is_current() { [ -e "$1" ] && [ ! "$1" -nt "$_oci_runtime" ] && [ ! "$1" -ot "$_oci_runtime" ]; }

# Reads the note on stdin. Whether it is this launcher's, and each file in it still has its line.
read_note() {
	read -r _oci_key && [ "$_oci_key" = @KEY@ ] || return
	read -r _oci_mask && read -r _oci_field && read -r _oci_env || return
	read -r _oci_stamp && read -r _oci_caller || return
	while IFS='' read -r _oci_path && IFS='' read -r _oci_then; do
		_oci_now=''
		while IFS='' read -r _oci_now && [ -n "$_oci_then" ] && [ "$_oci_now" != "$_oci_then" ]; do :; done <"$_oci_path"
		[ "$_oci_now" = "$_oci_then" ] || return
	done
	[ "$_oci_path" = end ]
}

# Becomes the runtime as Python's note on the container says, or returns. See cache.py.
repeat_decision() {
	is_current "$_oci_state/ocishim.plain.@KEY@" && exec "$_oci_runtime" "$@"
	is_current "$_oci_state/ocishim.plan" && read_note 2>/dev/null <"$_oci_state/ocishim.plan" || return
	[ -n "$_oci_process$_oci_caller" ] || exec "$_oci_runtime" "$@"
	[ -f "$_oci_process" ] || return
	[ -z "$_oci_stamp" ] || [ "$(stamp "$_oci_runtime" 2>/dev/null)" = "$_oci_stamp" ] || return
	# sh would read these a byte at a time. A long spec is left to Python.
	_oci_spec=$(LC_ALL=C exec @HEAD@ -qc 262144 -- "$_oci_process" /proc/self/status 2>/dev/null)
	case $_oci_spec in *"$_oci_caller$_oci_nl"*) [ ${#_oci_spec} -lt 65536 ] ;; *) false ;; esac || return
	_oci_spec=${_oci_spec%Name:*}
	case $_oci_spec in
	*[Uu][Aa][Ff][Ff][Ii][Nn][Ii][Tt][Yy]\"* | *\\u00[4-7]* | *SCHED_DEADLINE*) return ;; # Python's to judge.
	'{"'*'}' | '{"'*"}$_oci_nl") ;;
	*) return ;;
	esac
	if [ -n "$_oci_env" ]; then
		# The cuts below are quadratic in the text before "env".
		_oci_then=$_oci_spec && [ ${#_oci_then} -lt 4096 ] || _oci_then=$(printf %.4096s "$_oci_spec")
		case $_oci_then in *\"env\":\[\"*) ;; *) return ;; esac
		case $_oci_spec in *OCISHIM_*) return ;; esac
		_oci_spec=${_oci_then%%\"env\":\[\"*}\"env\":[$_oci_env\"${_oci_spec#*\"env\":\[\"}
	fi
	if [ -n "$_oci_field$_oci_env" ]; then
		[ -z "${LISTEN_FDS-}" ] && [ ! -e /proc/self/fd/9 ] && { command exec 9<<EOF; } 2>/dev/null || return
{$_oci_field${_oci_spec#?}
EOF
	fi
	[ -z "$_oci_mask" ] || [ -x @TASKSET@ ] || return
	for _oci_word; do
		shift
		[ -n "$_oci_field$_oci_env" ] && [ "$_oci_now $_oci_word" = "--process $_oci_process" ] && _oci_word=/proc/self/fd/9
		set -- "$@" "$_oci_word" && _oci_now=$_oci_word
	done
	[ -z "$_oci_mask" ] || exec @TASKSET@ -c "$_oci_mask" "$_oci_runtime" "$@"
	exec "$_oci_runtime" "$@"
}

# If the runtime is missing, Python tells the caller's log.
recognise "$@" && [ -x "$_oci_runtime" ] && @NO_DEADLINE@ && repeat_decision "$@"
[ ! -x "$_oci_runtime" ] || case $_oci_shape in # All was recognised if only an id is left.
@PLAIN_CREATES@) is_plain "${_oci_bundle:-.}/config.json" && exec "$_oci_runtime" "$@" ;;
@PLAIN_UPDATES@) [ -z "$_oci_state" ] || [ -e "$_oci_state/ocishim.shared" ] || exec "$_oci_runtime" "$@" ;;
esac

# There is no way back from Python. So it gets a trial run, unless it has noted that it works with
# its files as they are.
join() { _oci_stamp=$*; }
# shellcheck disable=SC2046
join $(stamp @PYTHON_FILES@ 2>/dev/null)
_oci_tally='' _oci_then=''
case $_oci_state:$_oci_verb in ?*:exec | ?*:) _oci_tally=$_oci_state/ocishim.unplaced ;; esac
[ -z "$_oci_state" ] || read -r _oci_then 2>/dev/null <"$_oci_state/ocishim.python"
if [ "${_oci_then:-none}" != "$_oci_stamp" ] && ! { [ "$(@PYTHON@ -I -S -c 'print(6 * 7)')" = 42 ]; } 2>/dev/null </dev/null; then
	printf p 2>/dev/null >>"$_oci_tally"
	exec "$_oci_runtime" "$@"
fi

# Python takes over three signals as it starts. This tells it how the caller had left them.
read -r _oci_stat 2>/dev/null </proc/self/stat
exec @PYTHON@ -I -S -B -X utf8 -c '
import _signal as s, posix, sys
if s.getsignal(s.SIGINT) is s.default_int_handler:
    s.signal(s.SIGINT, s.SIG_DFL)
_, library, runtime, tally, settings, stat, stamp, *args = sys.argv
try:
    sys.path.insert(0, library)
    from ocishim.shim.main import launch
    launch(settings, stat, stamp, args)
except Exception:  # The installed files are broken.
    open(tally, "ab", 0).write(b"p")
finally:
    s.signal(s.SIGPIPE, s.SIG_DFL), s.signal(s.SIGXFSZ, s.SIG_DFL)
    s.pthread_sigmask(s.SIG_UNBLOCK, [s.SIGINT])
    posix.execv(runtime, [runtime, *args])
' @LIBRARY@ "$_oci_runtime" "$_oci_tally" @SETTINGS@ "${_oci_stat-}" "$_oci_stamp" "$@"
