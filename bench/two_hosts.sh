#!/usr/bin/env bash
# Usage: two_hosts.sh WEFT [OPTION]...
# Runs `weft perf` between two private network namespaces that a veth pair joins (MTU 9000). Both
# vanish with this script. Where namespaces cannot be made, it says so and uses loopback.
set -euo pipefail

readonly SERVER=10.77.0.2
unset FI_TCP_IFACE NCCL_SOCKET_IFNAME
PATH=$PATH:/usr/sbin:/sbin

if [[ $1 != --inside ]]; then
  isolate=(unshare --net)
  ((EUID == 0)) || isolate+=(--map-root-user)
  if "${isolate[@]}" ip link add probe type veth 2>/dev/null; then
    exec "${isolate[@]}" "$0" --inside "$@"
  fi
  echo "bench: cannot make network namespaces (needs unshare and ip); using loopback" >&2
  exec "$1" perf "${@:2}"
fi
weft=$2
shift 2

# Holds the second namespace open.
unshare --net sleep 86400 &
holder=$!
server=
trap 'kill $holder $server 2>/dev/null || true' EXIT
until [[ $(readlink "/proc/$holder/ns/net") != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
there=(nsenter --target "$holder" --net)

ip link add wire0 mtu 9000 type veth peer name wire0 mtu 9000 netns "$holder"
ip address add 10.77.0.1/24 dev wire0
"${there[@]}" ip address add "$SERVER/24" dev wire0
for link in lo wire0; do
  ip link set "$link" up
  "${there[@]}" ip link set "$link" up
done
# A new veth is reported as running up to a second late, and libfabric skips it until then.
for _ in {1..100}; do
  [[ $(ip link show wire0) == *"state UP"* && $("${there[@]}" ip link show wire0) == *"state UP"* ]] && break
  sleep 0.05
done

"${there[@]}" "$weft" perf "$@" --listen "$SERVER:7700" &
server=$!
"$weft" perf "$@" --peer "$SERVER:7700"
wait "$server"
server=
