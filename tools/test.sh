#!/usr/bin/env bash
# Usage: test.sh [TARGET]...
# Runs the tests in each build, and ends with the count of test cases over all of them.
set -euo pipefail

bazel="$(dirname "$(readlink -f "$0")")/bazel.sh"
events=$(mktemp)
trap 'rm -f "$events"' EXIT
passed=0 failed=0 skipped=0

# Adds up the result files that Bazel named in its event log, so that stale ones do not count.
count_cases() {
  local report cases failures skips
  while read -r report; do
    cases=$(grep -c '<testcase ' "$report" || true)
    failures=$(awk '/<testcase /{seen=0} /<(failure|error)[ >]/ && !seen {seen=1; n++} END{print n+0}' "$report")
    skips=$(grep -c '<skipped' "$report" || true)
    ((passed += cases - failures - skips, failed += failures, skipped += skips, 1))
  done < <(grep -o 'uri: "file://[^"]*/test\.xml"' "$events" | sed 's|^uri: "file://||; s|"$||' |
    sort -u | while read -r path; do printf '%b\n' "${path//%/\\x}"; done)
}

for build in optimised asan tsan; do
  echo "== $build"
  flags=(--keep_going --test_summary=terse --build_event_text_file="$events")
  [[ $build == optimised ]] || flags+=(--config="$build")
  failed_before=$failed status=0
  : >"$events"
  "$bazel" test "${flags[@]}" "${@:-//...}" || status=$?
  count_cases
  # A broken build, or a sanitizer's report at exit, leaves no failed case behind.
  if ((status != 0 && failed == failed_before)); then ((++failed)); fi
done

summary="$passed passed, $failed failed"
((skipped == 0)) || summary+=", $skipped skipped"
echo "$summary"
((failed == 0))
