#!/usr/bin/env bash
# Usage: side_by_side.sh PROGRAM FILTER MOST_AT_ONCE
# Runs the cases of a GoogleTest program at the same time, each in a process of its own, and joins
# their reports. They mostly sleep, and Bazel would run only one shard per core.
set -euo pipefail

program=$1
filter=${TESTBRIDGE_TEST_ONLY:-$2}
most_at_once=$3
report=${XML_OUTPUT_FILE:-/dev/null}
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

mapfile -t cases < <("$program" --gtest_list_tests --gtest_filter="$filter" |
  awk '/^[^ ]+\.( |$)/ { suite = $1 } /^  / { print suite $1 }')
((${#cases[@]} > 0)) || { echo "no case matches $filter" && exit 1; }

processes=()
for i in "${!cases[@]}"; do
  while (($(jobs -pr | wc -l) >= most_at_once)); do sleep 0.1; done
  "$program" --gtest_filter="${cases[i]}" --gtest_output="xml:$results/$i.xml" \
    >"$results/$i.log" 2>&1 &
  processes+=($!)
  # Starting is the part that takes CPU.
  sleep 0.2
done

failed=0
for i in "${!cases[@]}"; do
  if wait "${processes[i]}"; then
    grep -E -B2 '^\[  SKIPPED \].* ms\)' "$results/$i.log" || grep -F '[       OK ]' "$results/$i.log"
  else
    failed=1
    cat "$results/$i.log"
  fi
done

{
  echo '<?xml version="1.0" encoding="UTF-8"?>'
  echo '<testsuites>'
  sed -n '/<testsuite /,/<\/testsuite>/p' "$results"/*.xml
  echo '</testsuites>'
} >"$report"
exit "$failed"
