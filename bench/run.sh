#!/usr/bin/env bash
# Usage: run.sh BAZEL_BIN [all|perf|onesided|rails|checksum|failover|instructions|blocks] [OPTION]...
# The measurements of docs/performance.md. Options go to `weft perf`, or for `blocks` to the
# benchmark program; `instructions` takes further plugins.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
bin=$1
shift
part=all
if [[ $# -gt 0 && $1 == -* ]]; then
  part=perf
elif [[ $# -gt 0 ]]; then
  part=$1
  shift
fi

floor=$bin/bench/libnccl-net-floor.so
rdma=rdma=$bin/nccl_api/libnccl-net-weft.so,WEFT_PROTOCOL=rdma
sendrecv=sendrecv=$bin/nccl_api/libnccl-net-weft.so,WEFT_PROTOCOL=sendrecv
export FI_PROVIDER=${FI_PROVIDER:-tcp}

run_perf() {
  "$here/two_hosts.sh" "$bin/cli/weft" --plugin "$floor" --plugin "$rdma" --plugin "$sendrecv" "$@"
}

run_onesided() {
  local workloads=(--workload "signal:8,echo:8,message:64:64,atomic:1,atomic:64,put:8:64,put:1M:8,get:8:1,get:1M:8,message:64K:8")
  [[ " $* " != *" --workload"* ]] || workloads=()
  "$bin/cli/weft" perf "${workloads[@]}" "$@"
}

# The floor knows one rail, and takes the first.
run_rails() {
  local rates
  for rates in 2gbit,2gbit 3gbit,1gbit; do
    echo "One comm over rails of ${rates/,/ + }, whose sum is 0.5 GB/s"
    "$here/two_hosts.sh" --wires "$rates" "$bin/cli/weft" --plugin "$floor" \
      --plugin "$rdma,WEFT_RAILS=2" --workload stream:1M:1,stream:128K:1 "$@"
  done
}

run_checksum() {
  "$here/two_hosts.sh" "$bin/cli/weft" --plugin "$rdma,WEFT_CHECKSUM=0" \
    --plugin "checksum=${rdma#*=},WEFT_CHECKSUM=1" \
    --workload latency:8,stream:64:8,stream:4K:8,stream:128K:2,stream:1M:2 "$@"
}

# The ranks announce each outage on stderr.
run_failover() {
  (cd "$bin" && bench/failover 2>&1) | grep --line-buffered -v '^Weft: rail '
}

run_instructions() {
  "$here/instructions.sh" "$bin/cli/weft" "floor=$floor" "$rdma" "$sendrecv" "$@"
}

run_blocks() {
  "$bin/bench/blocks" --benchmark_repetitions=5 --benchmark_min_time=0.2s \
    --benchmark_enable_random_interleaving --benchmark_report_aggregates_only "$@" |
    grep -Ev '_(mean|stddev|cv) '
}

case $part in
  perf | onesided | rails | checksum | failover | instructions | blocks) "run_$part" "$@" ;;
  all) for part in perf onesided rails checksum failover blocks instructions; do "run_$part"; echo; done ;;
  *)
    echo "bench: there is no part '$part'; say perf, onesided, rails, checksum, failover, instructions or blocks" >&2
    exit 2
    ;;
esac
