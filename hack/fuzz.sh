#!/bin/sh
# Usage: hack/fuzz.sh [TIME [REGEXP]]
#
# Runs each fuzz target for TIME (20s), or those whose "DIRECTORY NAME" matches
# REGEXP. FUZZ_WORKERS sets the number of processes. An input that fails is
# written to the package's testdata/fuzz, where `go test` runs it from then on.
#
# `go test -fuzz` would instrument every dependency, and so compile Kubernetes
# again whatever -gcflags says. This instruments davit's own packages alone.

set -eu
cd "$(dirname "$0")/.."
time=${1:-20s} pattern=${2:-.}

# As in the Makefile, to share its build cache.
GOFLAGS="$(go env GOFLAGS) -trimpath -buildvcs=false"
export GOFLAGS CGO_ENABLED=0

work=$(mktemp -d)
# The targets that unpack archives spend their time on files, so those go to memory if they can.
scratch=$(mktemp -d /dev/shm/fuzz.XXXXXX 2>/dev/null || mktemp -d)
trap 'rm -rf "$work" "$scratch"' EXIT
trap 'exit 130' INT TERM

grep -rE --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*\(' api cmd internal |
	sed -E 's|/[^/]*_test.go:func ([A-Za-z0-9_]*).*| \1|' | grep -E "$pattern" | sort >"$work/targets"
if [ ! -s "$work/targets" ]; then
	echo "No fuzz target matches $pattern." >&2
	exit 2
fi

module=$(go list -m) cache=$(go env GOCACHE)/fuzz built='' status=0
while read -r dir target; do
	if [ "$dir" != "$built" ]; then
		go test -c -vet=off -ldflags='-s -w' -gcflags="$module/internal/...=-d=libfuzzer" -o "$work/test" "./$dir"
		built=$dir
	fi
	# Go 1.26 now and then reports the end of TIME as a failure: go.dev/issue/75804.
	if (cd "$dir" && TMPDIR=$scratch "$work/test" -test.run '^$' -test.fuzz "^$target\$" -test.fuzztime "$time" -test.fuzzminimizetime 200x \
		-test.fuzzcachedir "$cache/$module/$dir" ${FUZZ_WORKERS:+-test.parallel "$FUZZ_WORKERS"}) </dev/null >"$work/log" 2>&1 ||
		grep -qx '    context deadline exceeded' "$work/log"; then
		tally=$(grep 'execs:' "$work/log" | tail -n 1 | sed 's/^fuzz: //; s| ([0-9]*/sec)||')
		if [ -n "$tally" ]; then
			echo "ok    $dir $target: $tally"
		else
			echo "IDLE  $dir $target: $time ended before it got past its seeds"
			status=1
		fi
	else
		echo "FAIL  $dir $target"
		grep -v '^fuzz: ' "$work/log" | sed 's/^/    /'
		status=1
	fi
done <"$work/targets"
exit $status
