#!/usr/bin/env bash
# Usage: storms.sh PROGRAM RUNS MOST_AT_ONCE
# Runs the storm of random faults with one seed after another, on one rail with a standby and on two.
set -euo pipefail

program=$1 runs=$2 most_at_once=$3
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

processes=()
for ((run = 0; run < runs; run++)); do
  while (($(jobs -pr | wc -l) >= most_at_once)); do sleep 0.1; done
  "$program" --gtest_filter="Rails/Storm.*/$((run % 2 + 1))" --gtest_random_seed=$((run + 1)) \
    >"$logs/$run" 2>&1 &
  processes+=($!)
  sleep 0.2
done

failed=0
for run in "${!processes[@]}"; do
  wait "${processes[run]}" && grep -qF '[       OK ]' "$logs/$run" && continue
  ((++failed))
  echo "== seed $((run + 1))" && cat "$logs/$run"
done
echo "$((runs - failed)) passed, $failed failed"
((failed == 0))
