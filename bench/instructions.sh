#!/usr/bin/env bash
# Usage: instructions.sh WEFT [LABEL=]PLUGIN[,NAME=VALUE]...
# Counts instructions per 64-byte message, sent by one thread to itself on 8 comms. Only that
# thread's timed loop counts: not the setup, nor the progress thread, whose work depends on time.
set -euo pipefail

readonly COMMS=8 TIMED=10000 WARM_UP=8
type -P valgrind >/dev/null || { echo "bench: counting instructions needs valgrind" >&2 && exit 1; }
weft=$1
shift
profiles=$(mktemp -d)
trap 'rm -rf "$profiles"' EXIT

printf '%-28s %10s %24s\n' "instructions per message" "own code" "with libfabric and libc"
for plugin in "$@"; do
  rm -f "$profiles"/*
  valgrind --quiet --tool=callgrind --compress-strings=no --callgrind-out-file="$profiles/%p" \
    --toggle-collect='weft::perf::BenchTimer::TimeLocal*' \
    "$weft" perf --plugin "$plugin" --workload "loop:64:$COMMS" --rounds 1 --count "$TIMED" >/dev/null
  file=${plugin%%,*}
  awk -v plugin="ob=$(readlink -f "${file#*=}")" -v driver="ob=$(readlink -f "$weft")" \
    -v name="$(basename "${file%%=*}")" -v messages=$((COMMS * (TIMED + WARM_UP))) '
    /^ob=/ { object = $0 }
    /^calls=/ { getline; next }  # the next line is the callee inclusive cost
    /^[0-9+*-]/ { if (object == plugin) own += $2; if (object != driver) all += $2 }
    END { printf "%-28s %10.0f %24.0f\n", name, own / messages, all / messages }' "$profiles"/*
done
