#!/usr/bin/env bash
# Usage: instructions.sh WEFT PLUGIN...
# Counts instructions per 64-byte message, sent by one thread to itself on 8 comms. Two runs of
# different lengths are subtracted, which takes out the set-up.
set -euo pipefail

readonly COMMS=8 SHORT=500 LONG=3000
type -P valgrind >/dev/null || { echo "bench: counting instructions needs valgrind" >&2 && exit 1; }
weft=$1
shift
profiles=$(mktemp -d)
trap 'rm -rf "$profiles"' EXIT

# Prints the instructions in the plugin's own code, and in all but the driver's.
count() {
  local plugin=$1 messages=$2
  rm -f "$profiles"/*
  valgrind --quiet --tool=callgrind --compress-strings=no --callgrind-out-file="$profiles/%p" \
    "$weft" perf --plugin "$plugin" --workload "loop:64:$COMMS" --rounds 1 --count "$messages" >/dev/null
  awk -v plugin="ob=$(readlink -f "$plugin")" -v driver="ob=$(readlink -f "$weft")" '
    /^ob=/ { object = $0 }
    /^calls=/ { getline; next }  # the next line is the callee inclusive cost
    /^[0-9+*-]/ { if (object == plugin) own += $2; if (object != driver) all += $2 }
    END { printf "%.0f %.0f\n", own, all }' "$profiles"/*
}

printf '%-28s %10s %24s\n' "instructions per message" "own code" "with libfabric and libc"
for plugin in "$@"; do
  short=$(count "$plugin" $SHORT)
  long=$(count "$plugin" $LONG)
  messages=$((COMMS * (LONG - SHORT)))
  printf '%-28s %10d %24d\n' "$(basename "$plugin")" \
    $(((${long% *} - ${short% *}) / messages)) $(((${long#* } - ${short#* }) / messages))
done
