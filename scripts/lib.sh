# shellcheck shell=bash
# Shared by the scripts in this directory.

say() { printf '%s\n' "$*" >&2; }

die() {
	say "${0##*/}: $*"
	exit 1
}

have() { command -v "$1" >/dev/null; }

# announce prints a command, then runs it.
announce() {
	say "Running: $*"
	"$@" >&2
}

as_root() {
	if ((EUID == 0)); then announce "$@"; else announce sudo "$@"; fi
}

# install_packages WHAT APT_NAMES DNF_NAMES BREW_NAMES
# shellcheck disable=SC2086 # each argument is a list of names
install_packages() {
	say "$1 is missing."
	if have apt-get; then
		as_root apt-get update -qq
		as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $2
	elif have dnf; then
		as_root dnf install -y $3
	elif have brew; then
		announce brew install $4
	else
		die "found none of apt-get, dnf and brew: please install $1"
	fi
}
