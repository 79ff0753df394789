#!/usr/bin/env bash
# Usage: many_ports.sh COMMAND...
# Runs it in a private network namespace whose loopback offers every unprivileged port. Linux's
# default range has 28,232, and 10,000 peers on one host take three each.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
prepare='ip link set lo up && echo 1024 65535 >/proc/sys/net/ipv4/ip_local_port_range'

if "${isolate[@]}" bash -c "$prepare" 2>/dev/null; then
  exec "${isolate[@]}" bash -c "$prepare"' && exec "$@"' many_ports "$@"
fi
echo "bench: cannot make a network namespace (needs unshare and ip), so ports may run out" >&2
exec "$@"
