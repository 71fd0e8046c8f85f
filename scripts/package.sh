#!/usr/bin/env bash
# Usage: package.sh DIRECTORY
# Packs the built programs into a .deb that depends on the libraries they were linked with.
set -euo pipefail
umask 022
mkdir -p "${1:?usage: package.sh DIRECTORY}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
scripts/need.sh dpkg

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/nxwriter
scripts/install.sh "$tree/usr" "$tree/etc"
mv "$tree"/usr/share/doc/nxwriter/{LICENSE,copyright}

# The commit's time keeps versions in order between releases.
version=${VERSION:-$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0~git%cd.%h)}
mkdir "$tree/DEBIAN"
install -m 755 deploy/debian/{postinst,prerm} "$tree/DEBIAN"
echo /etc/nxwriter/nxwriter.ini >"$tree/DEBIAN/conffiles"
touch "$work/debian/control" # dpkg-shlibdeps wants one
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/nxwriter/usr/bin/*)

cat >"$tree/DEBIAN/control" <<END
Package: nxwriter
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: the nxwriter authors
Installed-Size: $(du -sk "$tree" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, passwd
Section: science
Priority: optional
Description: writes Kafka flatbuffer streams into NeXus files
 A service that records the events, logs and images of a neutron instrument
 in HDF5 files, on commands that it reads from Kafka.
END
dpkg-deb --root-owner-group --build "$tree" "$out"
