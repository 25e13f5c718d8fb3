#!/bin/sh
# Written by ocishim configure tuned, which replaces or removes it.
# tuned runs this. It moves the interrupts that may fire on an isolated CPU, but for a workload's own.
# shellcheck disable=SC2153 # Those two are filled in when this is written.
isolated=$ISOLATED
housekeeping=$HOUSEKEEPING
saved=/run/tuned/ocishim-interrupts
IFS=,

has_isolated() {
	for range in $1; do
		for own in $isolated; do
			[ "${range%-*}" -le "${own#*-}" ] && [ "${own%-*}" -le "${range#*-}" ] && return 0
		done
	done
	return 1
}

# An interrupt's folder has one for each of its handlers.
is_kept() {
	for handler in "$1"/*/; do
		handler=${handler%/}
		# shellcheck disable=SC2254
		case ${handler##*/} in $KEPT) return 0 ;; esac
	done
	return 1
}

# The kernel refuses those that it manages itself, and some that can't be moved.
move() {
	read -r old <"$1" && echo "$2" 2>/dev/null >"$1" && echo "$1 $old" >>"$saved"
}

case $1 in
start)
	mkdir -p "${saved%/*}"
	for irq in /proc/irq/[0-9]*; do
		read -r list <"$irq/smp_affinity_list" || continue
		has_isolated "$list" && ! is_kept "$irq" && move "$irq/smp_affinity_list" "$housekeeping"
	done
	move /proc/irq/default_smp_affinity "$MASK"
	;;
stop)
	[ -e "$saved" ] || exit 0
	while IFS=' ' read -r file old; do echo "$old" 2>/dev/null >"$file"; done <"$saved"
	rm "$saved"
	;;
esac
exit 0
