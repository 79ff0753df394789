#!/usr/bin/env bash
# Usage: with-efa [MODEL] [NAME=VALUE]... -- COMMAND...
# Runs a command on software EFA NICs, in mount, network and PID namespaces of its own.
# docs/software-efa.md has the options. The status is 77 if this machine cannot do that.
set -euo pipefail

self=$(readlink -f "$0")
here=${self%/*}
PATH=$PATH:/usr/sbin:/sbin
# On a tmpfs that is private to the namespace.
readonly FOLDER=/dev/shm/.soft-efa

fail() {
  printf 'with-efa: %s\n' "$1" >&2
  exit "${2:-125}"
}

enter_namespaces() {
  local unshare=(unshare --mount --net --pid --kill-child --mount-proc) reason
  ((EUID == 0)) && "${unshare[@]}" true 2>/dev/null || unshare+=(--map-root-user)
  printf '5.14\n%s\n' "$(uname -r)" | sort --version-sort --check=quiet ||
    fail "the software EFA device needs Linux 5.14 or newer" 77
  reason=$("${unshare[@]}" sh -ec 'ip link set lo up; mount -t sysfs sysfs /sys' 2>&1) ||
    fail "the software EFA device needs iproute2, and the right to make namespaces: $reason" 77
  exec "${unshare[@]}" "$self" --inside "$@"
}

run_inside() {
  local nics=1 per_switch=4 gpus=0 part=0xefa2 product='' options=()
  while (($# > 0)); do
    case $1 in
      --) break ;;
      efa0) part=0xefa0 options+=(write=0 unsolicited=0 ordered=0) ;;
      efa1) part=0xefa1 options+=(unsolicited=0 ordered=0) ;;
      efa2) ;;
      nics=* | per_switch=* | gpus=*)
        [[ ${1#*=} =~ ^(0|[1-9][0-9]?)$ && $1 != per_switch=0 ]] || fail "$1 is not a count that fits"
        local "$1"
        ;;
      part=* | product=*) local "$1" ;;
      *) options+=("$1") ;;
    esac
    shift
  done
  (($# > 1)) || fail "usage: with-efa [MODEL] [NAME=VALUE]... -- COMMAND..."
  shift

  mount -t tmpfs tmpfs /dev/shm
  ip link set lo up
  "$here/mount-sysfs" "$FOLDER" "$nics" "$per_switch" "$gpus" "$part" "$product"
  export SOFT_EFA_SOCKET=$FOLDER/socket PATH=$here:$PATH
  # Preloaded, since the RPATH of conda's libfabric comes before LD_LIBRARY_PATH.
  exec "$here/soft-efa" run "nics=$nics" "part=$part" "${options[@]}" -- \
    env "LD_PRELOAD=$here/libsoft-efa.so${LD_PRELOAD:+:$LD_PRELOAD}" "$@"
}

if [[ ${1:-} == --inside && $$ == 1 ]]; then
  run_inside "${@:2}"
else
  enter_namespaces "$@"
fi
