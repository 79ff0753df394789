#!/usr/bin/env bash
# Usage: provision.sh
# Unpacks QEMU, a kernel and the guest's tools from Debian's packages into the cache, once, and
# prints their prefix. It needs no root, and installs nothing on the machine.
# Exits with 77 on a machine that cannot have the rig, and with 1 if it could but something failed.
set -euo pipefail

# Debian 12's usual kernel is 6.1, whose Soft-RoCE carries no message above 8 MiB.
readonly KERNEL=linux-image-6.12-amd64
readonly TOOLS=(qemu-system-x86 kmod iproute2 nftables ibverbs-providers)
# The rest of the kernel's modules would take 100 MB, and most of the time.
readonly MODULE_FOLDERS=(crypto drivers/char drivers/infiniband/{core,sw} drivers/net/veth.ko.xz
  drivers/virtio fs/{9p,configfs,netfs,overlayfs} lib net/{9p,ipv4,ipv6,netfilter,sched})
# What the guest needs before it can read the machine's files.
readonly BOOT_MODULES=(virtio_pci virtio_console 9pnet_virtio 9p overlay)

fail() {
  printf 'weft: %s\n' "$1" >&2
  exit "${2:-1}"
}

cache=$(readlink -m "${WEFTDEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}")
# Named after its contents, so that different checkouts can share the cache.
prefix=$cache/soft-roce-$(echo "$KERNEL" "${TOOLS[@]}" "${MODULE_FOLDERS[@]}" "${BOOT_MODULES[@]}" |
  sha256sum | cut -c1-10)
root=$prefix/root
downloads=$prefix/downloads
log=$cache/soft-roce.log

installed_packages() {
  dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' |
    awk '$1 == "installed" { print $2 }' | sort -u
}

# The cache holds only what the machine lacked, so it is stale once the machine loses a package.
is_usable() {
  [[ -e $prefix/.complete && -z $(installed_packages | comm -13 - "$prefix/borrowed") ]]
}

# With package lists of its own: the machine's may name versions that are no longer served.
apt_get() {
  apt-get -o Dir::State::Lists="$downloads/lists" -o Dir::Cache="$downloads" \
    -o APT::Sandbox::User="$(id -un)" --no-install-recommends "$@"
}

# Prints the packages that apt would install, given these arguments.
closure() {
  apt_get --simulate install "$@" 2>>"$log" | awk '$1 == "Inst" { print $2 }' | sort -u
}

fail_to_download() {
  tail -n 10 "$log" >&2
  rm -rf "$prefix"
  fail "could not $1 for the Soft-RoCE rig. Check the network and apt's sources, and run this again."
}

download() {
  local image missing
  mkdir -p "$downloads/lists/partial"
  apt_get update --error-on=any >"$log" 2>&1 || fail_to_download "fetch Debian's package lists"
  image=$(closure -o Dir::State::status=/dev/null "$KERNEL" | grep -E '^linux-image-6\.12\.') ||
    fail_to_download "find $KERNEL, which is in Debian's security updates,"
  missing=$(closure "${TOOLS[@]}") || fail_to_download "find ${TOOLS[*]}"
  closure -o Dir::State::status=/dev/null "${TOOLS[@]}" | comm -12 - <(installed_packages) >"$prefix/borrowed"
  # shellcheck disable=SC2086 # a list of names
  (cd "$downloads" && apt_get download "$image" busybox-static $missing) >>"$log" 2>&1 ||
    fail_to_download "download QEMU and the kernel"
}

unpack() {
  local package members
  mkdir -p "$root"/usr/{bin,sbin,lib}
  ln -s usr/bin usr/sbin usr/lib "$root"
  for package in "$downloads"/*.deb; do
    members=()
    [[ $package != */linux-image-* ]] ||
      members=('./boot/vmlinuz-*' '*/modules.builtin*' '*/modules.order' "${MODULE_FOLDERS[@]/#/*/kernel/}")
    dpkg-deb --fsys-tarfile "$package" |
      tar -x --keep-directory-symlink --no-same-owner -C "$root" --wildcards "${members[@]}" ||
      fail "could not unpack ${package##*/} into $root"
  done
  rm -r "$downloads"
}

make_initramfs() {
  local release module count=10
  release=$(ls "$root/usr/lib/modules")
  # kmod acts on the name by which it is called.
  for module in depmod modprobe; do ln -s "$(PATH=$root/usr/bin:$PATH type -P kmod)" "$prefix/$module"; done
  export LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu
  "$prefix/depmod" -b "$root" "$release"
  mkdir -p "$prefix"/initramfs/{bin,modules}
  cp "$root/usr/bin/busybox" "$prefix/initramfs/bin"
  "$prefix/modprobe" -d "$root" -S "$release" --show-depends -a "${BOOT_MODULES[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    # Numbered in the order in which they must be loaded.
    ((++count))
    "$root/usr/bin/busybox" xzcat "$module" >"$prefix/initramfs/modules/$count.ko"
  done
}

[[ $(uname -sm) == "Linux x86_64" && $(cat /etc/debian_version 2>/dev/null) == 12.* ]] ||
  fail "the Soft-RoCE rig is made of Debian 12's packages for x86-64, and this is another system" 77
if ! is_usable; then
  mkdir -p "$cache" || fail "cannot create $cache: set WEFTDEV_CACHE to a writable folder"
  exec 9>"$cache/soft-roce.lock"
  flock 9
  if ! is_usable; then
    [[ ! -e $prefix/.complete ]] || echo "weft: the machine has lost packages that the Soft-RoCE rig used" >&2
    printf 'weft: unpacking QEMU and a kernel into %s\n' "$prefix" >&2
    rm -rf "$prefix"
    download
    unpack
    make_initramfs
    touch "$prefix/.complete"
  fi
fi
printf '%s\n' "$prefix"
