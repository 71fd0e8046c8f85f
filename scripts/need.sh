#!/usr/bin/env bash
# Installs the named system dependencies where they are missing, saying first what it will run.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

has_java_25() {
	have javac && [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 25))
}

for name; do
	case $name in
	hdf5)
		have pkg-config || install_packages pkg-config pkg-config pkgconf-pkg-config pkgconf
		pkg-config --exists hdf5 || install_packages libhdf5 libhdf5-dev hdf5-devel hdf5
		;;
	java)
		has_java_25 || install_packages "Java 25" openjdk-25-jdk-headless java-25-openjdk-devel temurin@25
		has_java_25 || die "the tests need JDK 25 or later as the first java on PATH"
		;;
	maven) have mvn || install_packages Maven maven maven maven ;;
	openssl) have openssl || install_packages OpenSSL openssl openssl openssl ;;
	python) python3 -m pip --version &>/dev/null || install_packages "Python with pip" python3-pip python3-pip python ;;
	chromium) have chromium || have chromium-browser || install_packages Chromium chromium chromium chromium ;;
	dpkg) have dpkg-shlibdeps || install_packages dpkg-dev dpkg-dev dpkg-dev dpkg ;;
	flatc) have flatc || install_packages flatc flatbuffers-compiler flatbuffers-compiler flatbuffers ;;
	*) die "unknown dependency: $name" ;;
	esac
done
