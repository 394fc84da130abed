#!/bin/sh
# Installs an example operator with its dependency, upgrades it, and shows a
# refusal, in a sandbox that it leaves running. It fails if a step does not do
# what it should.
#
# Usage: hack/demo.sh [DIR], after make build. DIR is the sandbox's directory.
set -eu

davit=${DAVIT:-$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)/bin/davit}
dir=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/davit/demo}

fail() {
	printf '\nThe demo failed: %s.\n' "$1" >&2
	printf 'Its sandbox keeps logs in %s. Stop it with: "%s" sandbox down --dir "%s"\n' "$dir" "$davit" "$dir" >&2
	exit 1
}

step() { printf '\n==> %s\n' "$1"; }

# show prints a command and runs it, with nobody to ask for confirmation.
show() {
	printf '$ davit %s\n' "$*"
	"$davit" "$@" </dev/null
}

# expect fails unless davit list has this package at this version and in this state.
expect() {
	"$davit" list -n shop | grep -Eq "^$1 +$2 +stable +olm/[a-z]+ +$3" || fail "$1 $2 is not $3"
}

if [ ! -x "$davit" ]; then
	echo "$davit is missing: run make build" >&2
	exit 1
fi

step "Start a sandbox: a real API server, with a simulated node"
said=$("$davit" sandbox down --dir "$dir" 2>&1) || fail "the last demo's sandbox did not stop: $said"
printf '$ davit sandbox up --dir %s\n' "$dir"
use_sandbox=$("$davit" sandbox up --dir "$dir") || fail "the sandbox did not start"
printf '%s\n' "$use_sandbox"
eval "$use_sandbox"

step "See what its catalog offers"
show search || fail "the catalog cannot be searched"

step "Install an old version of shop, which needs database"
show install shop --version 1.0.0 || fail "shop was not installed"
expect shop 1.0.0 UpgradeHeld
expect database 1.0.0 Running
show list -A

step "Upgrade it, hop by hop"
show upgrade shop || fail "shop was not upgraded"
expect shop 1.2.0 Running

step "Ask for an operator that cannot run here: it is refused before anything is written"
status=0
refusal=$(show install telescope 2>&1) || status=$?
printf '%s\n' "$refusal"
[ "$status" -eq 1 ] || fail "telescope was not refused"
for cause in 1.99.0 ServiceMonitor; do
	case $refusal in
	*"$cause"*) ;;
	*) fail "the refusal does not name $cause" ;;
	esac
done
if "$davit" list -A | grep -q telescope; then
	fail "the refused install left a Subscription"
fi

step "The sandbox is still running. To go on with kubectl:"
cat <<END
  $use_sandbox
  kubectl get subscriptions,installplans,clusterserviceversions,pods -n shop
  kubectl get packagemanifests

To stop it:
  "$davit" sandbox down --dir "$dir"
END
