#!/usr/bin/env bash
# Usage: netpipe.sh MPIRUN COMPONENT [ROUNDS [BYTES]...]
# NetPIPE between two ranks on loopback, over Open MPI's tcp BTL and over Weft. Each round measures
# each size with both, in alternating order, and the figures are medians.
set -euo pipefail

fail() {
  printf 'bench: %s\n' "$1" >&2
  exit "${2:-1}"
}

mpirun=$1 rounds=${3:-15} sizes=("${@:4}")
((${#sizes[@]} != 0)) || sizes=(8 4096 32768 131072 1048576)
for number in "$rounds" "${sizes[@]}"; do
  [[ $number =~ ^[1-9][0-9]{0,8}$ ]] || fail "mpi takes a number of rounds and sizes in bytes, not '$number'" 2
done
type -P NPopenmpi >/dev/null || fail "NetPIPE's NPopenmpi is not on PATH; Debian has it in netpipe-openmpi"

path=$("$(dirname "$(readlink -f "$0")")/../../mpi_api/component_path.sh" "$mpirun" "$(dirname "$(readlink -f "$2")")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FI_PROVIDER=${FI_PROVIDER:-tcp} FI_TCP_IFACE=lo
((EUID != 0)) || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Usage: measure BTL BYTES. Notes half a round trip, in seconds, which NetPIPE takes from the best
# of three trials.
measure() {
  "$mpirun" -n 2 --oversubscribe --bind-to hwthread:overload-allowed --map-by hwthread \
    --mca mpi_yield_when_idle 0 --mca plm_rsh_agent false \
    --mca mca_base_component_path "$path" --mca pml ob1 --mca btl "$1,self" \
    --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo \
    NPopenmpi -l "$2" -u "$2" -p 0 -n $((100000000 / ($2 + 30000) + 1)) -o "$scratch/out" \
    </dev/null >"$scratch/log" 2>&1 || fail "$(<"$scratch/log")"
  awk '{ print $3 }' "$scratch/out" >>"$scratch/$1.$2"
}

median() {
  sort -g "$1" | awk '{ value[NR] = $1 } END { print (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2 }'
}

order=(tcp weft)
for ((round = 0; round < rounds; ++round)); do
  for size in "${sizes[@]}"; do
    for btl in "${order[@]}"; do measure "$btl" "$size"; done
  done
  order=("${order[1]}" "${order[0]}")
done

printf '%9s %10s %10s %10s %10s %16s\n' bytes 'tcp us' 'Weft us' 'tcp GB/s' 'Weft GB/s' 'time, Weft / tcp'
for size in "${sizes[@]}"; do
  awk -v size="$size" -v tcp="$(median "$scratch/tcp.$size")" -v weft="$(median "$scratch/weft.$size")" 'BEGIN {
    printf "%9d %10.2f %10.2f %10.3f %10.3f %16.3f\n", size, tcp * 1e6, weft * 1e6, size / tcp / 1e9, size / weft / 1e9, weft / tcp
  }'
done
