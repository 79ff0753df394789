#!/usr/bin/env bash
# Usage: network.sh RAILS ENDS
# Runs in the guest. Makes rail N a wire from aN (10.77.N.1) to bN (10.77.N.2), and puts a Soft-RoCE
# device on the ENDS: "a", or "a b".
set -euo pipefail

rails=$1 ends=$2

modprobe -a veth rdma_ucm ib_uverbs rdma_rxe nf_tables
# Soft-RoCE works only in the first network namespace, so both ends of each wire are here. They must
# accept each other's local addresses, and answer ARP only for their own.
for setting in ipv4/conf/all/{accept_local,arp_ignore} ipv6/conf/default/disable_ipv6; do
  echo 1 >"/proc/sys/net/$setting"
done

{
  echo "link set lo up"
  for ((rail = 0; rail < rails; rail++)); do
    echo "link add a$rail mtu 9000 type veth peer name b$rail mtu 9000"
    echo "address add 10.77.$rail.1/24 dev a$rail"
    [[ $ends != *b ]] || echo "address add 10.77.$rail.2/24 dev b$rail"
    echo "link set a$rail up"
    echo "link set b$rail up"
  done
} | ip -batch -
# A new link is reported as up a moment late, and libfabric skips it until then.
for state in /sys/class/net/[ab][0-9]/operstate; do
  until [[ $(<"$state") == up ]]; do sleep 0.1; done
done

for end in $ends; do
  for ((rail = 0; rail < rails; rail++)); do echo "link add rxe_$end$rail type rxe netdev $end$rail"; done
done | rdma -b -
chmod 666 /dev/infiniband/*
