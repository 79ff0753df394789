#!/usr/bin/env bash
# Usage: coverage.sh [--lines] [TARGET]...
# Runs the tests, and prints the line coverage of each layer below the APIs. With --lines it lists
# each line that no test has reached.
set -euo pipefail

tools=$(dirname "$(readlink -f "$0")")
listing=()
if [[ ${1:-} == --lines ]]; then listing=(--lines) && shift; fi
llvm=$("$tools/provision.sh" clang)/bin
counts=$("$tools/bazel.sh" info output_base)/coverage
rm -rf "$counts" && mkdir "$counts"

instrument=-fprofile-instr-generate=$counts/%m.profraw
flags=(--config=coverage "--copt=$instrument" "--linkopt=$instrument")
# Those tests are about the files that gcc builds.
status=0
"$tools/bazel.sh" test "${flags[@]}" --nocache_test_results --keep_going --test_summary=terse \
  --sandbox_writable_path="$counts" --test_tag_filters=-portable "${@:-//...}" || status=$?

programs=()
while read -r program; do
  if grep -q __llvm_covmap "$program"; then programs+=(-object "$program"); fi
done < <(find bazel-bin/ -name '*.runfiles' -prune -o -type f -executable ! -name '*.[oa]' -print)
"$llvm/llvm-profdata-22" merge --sparse "$counts"/*.profraw -o "$counts/all.profdata"
"$llvm/llvm-cov-22" export --format=lcov --skip-functions --skip-branches --compilation-dir=. \
  --instr-profile="$counts/all.profdata" "${programs[@]}" >"$counts/all.lcov"
"$("$tools/provision.sh" lint)/bin/python" "$tools/coverage_report.py" "${listing[@]}" "$counts/all.lcov"
exit "$status"
