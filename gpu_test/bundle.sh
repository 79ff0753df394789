#!/usr/bin/env bash
# Usage: bundle.sh FOLDER PLUGIN LIBFABRIC_PREFIX COMPILER_PREFIX
# Makes the GPU test's bundle. The prefixes are environments from tools/provision.sh.
set -euo pipefail

readonly LIMIT_MIB=50
readonly FOLDER=$1 PLUGIN=$2 PREFIX=$3 COMPILER_PREFIX=$4
readonly GLIBC='^(lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux)'
here=$(dirname "$0")

fail() {
  printf 'gpu-test: %s\n' "$1" >&2
  exit 1
}

# Usage: field RECORD NAME
# Prints a top-level string of a conda package's record.
field() {
  sed -n "s/^ \{2,4\}\"$2\": \"\(.*\)\",\{0,1\}\$/\1/p" "$1"
}

# Prints the names of the libraries that libfabric loads, beyond glibc.
dependencies() {
  env -u LD_LIBRARY_PATH -u LD_PRELOAD ldd "$PREFIX/lib/libfabric.so.1" |
    awk '$2 == "=>" { print $1 }' | grep -Ev "$GLIBC"
}

# Copies a library and its package's licence. Each finds the others through an rpath of $ORIGIN.
add_library() {
  local record package texts
  record=$(grep -lF "\"lib/$1\"" "$PREFIX"/conda-meta/*.json) || fail "no pinned package holds $1"
  install -D -m 755 "$PREFIX/lib/$1" "$staging/libfabric/$1"
  package=$(basename "$record" .json)
  texts=("$(field "$record" extracted_package_dir)"/info/licenses/*)
  if [[ $package == libgcc-* ]]; then
    # It carries only its exception to the GPL, whose text binutils has.
    texts=("$PREFIX/share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION"
      "$(field "$COMPILER_PREFIX"/conda-meta/binutils_impl_*.json extracted_package_dir)/info/licenses/COPYING3")
  fi
  install -D -m 644 -t "$staging/licenses/$package" "${texts[@]}" ||
    fail "the licence of $package is not in the package cache; delete $(dirname "$PREFIX") to fetch it again"
  echo "$1: conda-forge's $package, $(field "$record" license)" >>"$staging/licenses/INDEX"
}

if [[ -e $FOLDER && ! -e $FOLDER/plugin/libnccl-net-weft.so && -n $(ls -A "$FOLDER") ]]; then
  fail "$FOLDER exists and is not a bundle, so it was left alone"
fi
mkdir -p "$(dirname "$FOLDER")"
staging=$(mktemp -d "$FOLDER.XXXXXX")
trap 'rm -rf "$staging"' EXIT
chmod 755 "$staging"

install -m 755 -t "$staging" "$here/run"
install -m 644 -t "$staging" "$here"/{probe,rank,runner}.py
install -D -m 755 "$PLUGIN" "$staging/plugin/libnccl-net-weft.so"
install -D -m 644 "$here/../LICENSE" "$staging/licenses/weft/LICENSE"
echo "libnccl-net-weft.so: Weft, with Abseil linked in, both Apache-2.0" >"$staging/licenses/INDEX"
needed=$(dependencies)
for library in libfabric.so.1 $needed; do add_library "$library"; done

kib=$(du --summarize --apparent-size --block-size=1K "$staging" | cut -f1)
mib=$(((kib + 1023) / 1024))
((kib < LIMIT_MIB * 1024)) || fail "the bundle takes $mib MiB, and must stay under $LIMIT_MIB MiB"
rm -rf "$FOLDER"
mv "$staging" "$FOLDER"
echo "gpu-test: built the bundle in $FOLDER ($mib MiB)"
