#!/usr/bin/env bash
# Usage: pack.sh FOLDER TOOLCHAIN COMMAND PLUGIN [COMPONENT]
# Makes the tarball and the Debian package in FOLDER, and prints their paths. The same files give the
# same bytes. Run it from the top of the checkout.
set -euo pipefail

readonly FOLDER=$1 TOOLCHAIN=$2
VERSION=$(sed -n 's/.* kVersion.*"\([0-9][^"]*\)".*/\1/p' core/version.h)
# A source archive has no history, but its files bear the time of its commit.
TIME=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || stat --format=%Y core/version.h)}
WORK=$(mktemp -d)
readonly VERSION=${VERSION:?core/version.h names no version} TIME WORK
readonly MAINTAINER="${DEBFULLNAME:-Weft maintainers} <${DEBEMAIL:-nobody@weft.invalid}>"
readonly TREE=weft-$VERSION TARBALL=weft-$VERSION-linux-x86_64.tar.gz PACKAGE=weft_${VERSION}_amd64.deb
trap 'rm -rf "$WORK"' EXIT

# Usage: archive FOLDER MEMBER
archive() {
  tar --create --format=gnu --sort=name --mtime="@$TIME" --owner=root:0 --group=root:0 \
    --mode=u+w,go=rX,a-s --directory "$1" "$2" | gzip --no-name
}

# Only Weft's own name goes on the loader's path. NCCL loads a libnccl-net.so unasked, as Open MPI does
# a component in its folder, so either would change every job on the node.
lay_out_for_debian() {
  local usr=$WORK/data/usr
  mkdir "$WORK/data"
  mv "$WORK/$TREE" "$usr"
  mv "$usr/lib" "$WORK/private"
  mkdir "$usr/lib"
  mv "$WORK/private" "$usr/lib/weft"
  find "$usr/lib" -type f -exec chmod 644 {} +
  ln --symbolic weft/libnccl-net-weft.so "$usr/lib"
  install -m 644 packaging/debian/copyright "$usr/share/doc/weft"
  install -D -m 644 packaging/debian/lintian-overrides "$usr/share/lintian/overrides/weft"
  printf 'weft (%s) unstable; urgency=medium\n\n  * Weft %s.\n\n -- %s  %s\n' "$VERSION" "$VERSION" \
    "$MAINTAINER" "$(date --utc --rfc-email --date="@$TIME")" | gzip --best --no-name >"$usr/share/doc/weft/changelog.gz"
}

describe_for_debian() {
  local kibibytes
  # Not du, whose answer depends on the file system.
  kibibytes=$(find "$WORK/data" -printf '%y %s\n' | awk '{ sum += $1 == "f" ? int(($2 + 1023) / 1024) : 1 } END { print sum }')
  mkdir "$WORK/control"
  printf 'Package: weft\nVersion: %s\nMaintainer: %s\nInstalled-Size: %s\n' "$VERSION" "$MAINTAINER" "$kibibytes" |
    cat - <(grep -v '^#' packaging/debian/control) >"$WORK/control/control"
  (cd "$WORK/data" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$WORK/control/md5sums"
}

export LC_ALL=C
umask 022
packaging/stage.sh "$TOOLCHAIN" "$WORK/$TREE" "${@:3}"
archive "$WORK" "$TREE" >"$WORK/$TARBALL"

lay_out_for_debian
describe_for_debian
cd "$WORK"
# By hand, so that a host without dpkg can build it.
echo 2.0 >debian-binary
archive control . >control.tar.gz
archive data . >data.tar.gz
"$TOOLCHAIN/bin/x86_64-conda-linux-gnu-ar" rcD "$PACKAGE" debian-binary control.tar.gz data.tar.gz

sha256sum "$TARBALL" "$PACKAGE" >SHA256SUMS
cd "$OLDPWD"
install -D -m 644 -t "$FOLDER" "$WORK"/{"$TARBALL","$PACKAGE",SHA256SUMS}
printf '%s\n' "$FOLDER/$TARBALL" "$FOLDER/$PACKAGE"
