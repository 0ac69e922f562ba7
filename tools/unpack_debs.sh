#!/bin/sh
# Usage: unpack_debs.sh FOLDER "PACKAGE..." PROGRAM...
#
# Unpacks Debian packages and what they lack into FOLDER, and puts a launcher for each PROGRAM, such as usr/sbin/nginx,
# into FOLDER/bin. It needs no root, and starts no service.
set -eu
folder=$1
packages=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial" "$folder/bin"

apt() {
	apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o Dir::Cache::Archives="$work/archives" \
		-o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}

apt update
# shellcheck disable=SC2086
apt install --download-only --reinstall --no-install-recommends $packages
for archive in "$work"/archives/*.deb; do
	dpkg-deb --extract "$archive" "$folder/unpacked"
done

libraries="lib/$(cc -print-multiarch)"
for program in "$@"; do
	test -x "$folder/unpacked/$program"
	launcher="$folder/bin/${program##*/}"
	cat >"$launcher" <<-LAUNCHER
		#!/bin/sh
		root="\${0%/*}/../unpacked"
		LD_LIBRARY_PATH="\$root/usr/$libraries:\$root/$libraries" exec "\$root/$program" "\$@"
	LAUNCHER
	chmod +x "$launcher"
done
