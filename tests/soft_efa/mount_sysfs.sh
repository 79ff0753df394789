#!/usr/bin/env bash
# Usage: mount-sysfs FOLDER NICS PER_SWITCH GPUS PART PRODUCT
# For with-efa, within its namespaces: covers /sys with a tree, made in FOLDER, in which the only PCI
# devices are NICs and GPUs below switches.
set -euo pipefail

folder=$1 nics=$2 per_switch=$3 gpus=$4 part=$5 product=$6
sys=$folder/sys
readonly AMAZON=0x1d0f NVIDIA=0x10de

# Usage: add_function PATH CLASS VENDOR DEVICE
add_function() {
  local at=$sys/devices/$1
  mkdir -p "$at"
  echo "$2" >"$at/class"
  echo "$3" >"$at/vendor"
  echo "$4" >"$at/device"
  echo 0 >"$at/numa_node"
  echo 16 >"$at/max_link_width"
  echo '16.0 GT/s PCIe' >"$at/max_link_speed"
  ln -sfn "../../../devices/$1" "$sys/bus/pci/devices/${1##*/}"
}

# Usage: add_port SWITCH PORT
# Makes the bridges down to a switch's port, and prints the path of the device there.
add_port() {
  local bus=$((0x10 + 0x18 * $1)) path slot
  printf -v path 'pci0000:%02x' "$bus"
  for slot in 0 0 "$2"; do
    printf -v path '%s/0000:%02x:%02x.0' "$path" $((bus++)) "$slot"
    [[ -d $sys/devices/$path ]] || add_function "$path" 0x060400 "$AMAZON" 0x0200
  done
  printf '%s/0000:%02x:00.0' "$path" $((bus + $2))
}

add_nic() {
  local path entry
  path=$(add_port $(($1 / per_switch)) $(($1 % per_switch)))
  entry=devices/$path/infiniband/rdmap$1
  add_function "$path" 0x020000 "$AMAZON" "$part"
  mkdir -p "$sys/$entry"
  printf '0000:0001:0000:%02x00\n' "$1" >"$sys/$entry/node_guid"
  ln -s ../.. "$sys/$entry/device"
  ln -s /sys/bus/pci/drivers/efa "$sys/devices/$path/driver"
  ln -s "../../$entry" "$sys/class/infiniband/"
}

mkdir -p "$folder/real" "$sys"/{bus/pci/{devices,drivers/efa},class/infiniband{,_verbs},devices/virtual/dmi/id}
echo 6 >"$sys/class/infiniband_verbs/abi_version"
[[ -z $product ]] || echo "$product" >"$sys/devices/virtual/dmi/id/product_name"
for ((i = 0; i < nics; i++)); do add_nic "$i"; done
for ((i = 0; i < gpus; i++)); do
  add_function "$(add_port "$i" "$per_switch")" 0x030200 "$NVIDIA" 0x2330
done

mount -t sysfs sysfs "$folder/real"
for kept in class/net devices/system devices/virtual/net fs kernel module; do
  mkdir -p "$sys/$kept"
  mount --bind "$folder/real/$kept" "$sys/$kept"
done
mount --rbind "$sys" /sys
