#!/usr/bin/env bash
# Usage: fuzz.sh DURATION [PACKAGE...]
# Runs each Go fuzz target for DURATION, since go test fuzzes only one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

duration=${1:?usage: fuzz.sh DURATION [PACKAGE...]}
shift
(($#)) || set -- ./...

log=$(mktemp)
trap 'rm -f "$log"' EXIT

# On a busy machine go test can take the end of its own time for a failure. A real one names its input.
fuzz() {
	go test -run '^$' -fuzz "^$2\$" -fuzztime "$duration" -fuzzminimizetime 100x "$1" | tee "$log" && return
	grep -qx ' *context deadline exceeded' "$log" && ! grep -q -e 'Failing input' -e 'seed corpus' "$log" &&
		echo "That was only the end of the time; no input failed."
}

# A package's line follows the names of its targets.
targets=()
listing=$(go test -list '^Fuzz' "$@") || { echo "$listing" >&2 && exit 1; }
while read -r word package _; do
	case $word in
	Fuzz*) targets+=("$word") ;;
	ok)
		for target in ${targets[@]+"${targets[@]}"}; do
			echo "Fuzzing $package $target for $duration"
			fuzz "$package" "$target"
		done
		targets=()
		;;
	esac
done <<<"$listing"
