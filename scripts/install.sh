#!/usr/bin/env bash
# Usage: install.sh PREFIX SYSCONFDIR
# Copies the built programs and what goes with them. Existing settings are kept.
set -euo pipefail
root=$(dirname "$0")/..
prefix=${1:?usage: install.sh PREFIX SYSCONFDIR} etc=${2:?usage: install.sh PREFIX SYSCONFDIR}

# put MODE DIRECTORY FILE...
put() {
	[[ -d $2 ]] || install -d "$2"
	install -m "$1" "${@:3}" "$2"
}

put 755 "$prefix/bin" "$root"/bin/{nxwriter,nxingest,nxcorrelate}
put 644 "$prefix/lib/systemd/system" "$root/deploy/nxwriter.service"
put 644 "$prefix/lib/sysusers.d" "$root/deploy/sysusers.d/nxwriter.conf"
put 644 "$prefix/share/doc/nxwriter" "$root"/{LICENSE,deploy/nxwriter.ini,deploy/alerts.yml}

if [[ -e $etc/nxwriter/nxwriter.ini ]]; then
	echo "Kept $etc/nxwriter/nxwriter.ini"
elif mkdir -p "$etc/nxwriter" 2>/dev/null && [[ -w $etc/nxwriter ]]; then
	put 644 "$etc/nxwriter" "$root/deploy/nxwriter.ini"
else
	echo "$etc is not writable; the sample settings are in $prefix/share/doc/nxwriter"
fi
