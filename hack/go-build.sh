#!/bin/sh
# Runs `go build` with the given arguments, and says how far it has come. A first
# build compiles Kubernetes, which is many minutes of silence without -v and
# thousands of lines with it.

{
	go build "$@" 2>&1
	echo "status: $?"
} | {
	compiled=0 downloaded=0
	while IFS= read -r line; do
		case $line in
		"status: "*) exit "${line#status: }" ;;
		"go: downloading "*)
			[ $((downloaded % 25)) -ne 0 ] || echo "    ${line#go: } and others"
			downloaded=$((downloaded + 1))
			;;
		*[[:space:]]*) printf '%s\n' "$line" ;;
		*) # With -v, a line of one word is a package.
			compiled=$((compiled + 1))
			[ $((compiled % 50)) -ne 0 ] || echo "    $compiled packages compiled, now $line"
			;;
		esac
	done
	exit 1
} >&2
