#!/usr/bin/env bash
# Usage: fuzz.sh [NAME] [SECONDS]
# Runs one fuzzer, or each in turn, from a random seed. What they learn is kept for the next run.
set -euo pipefail

fail() {
  printf 'dev: %s\n' "$1" >&2
  exit "${2:-1}"
}

bazel="$(dirname "$(readlink -f "$0")")/bazel.sh"
name=''
if [[ ${1:-} == [!0-9]* ]]; then name=$1 && shift; fi
seconds=${1:-60}
[[ $# -le 1 && $seconds =~ ^[1-9][0-9]{0,8}$ ]] ||
  fail "fuzz takes a fuzzer's name, a number of seconds above 0, or both" 2

known=$("$bazel" query --noshow_progress 'attr(tags, "\bfuzzer\b", //...)')
chosen=()
for target in $known; do
  if [[ -z $name || ${target##*:} == "$name" ]]; then chosen+=("$target"); fi
done
((${#chosen[@]} > 0)) || fail "there is no fuzzer '$name'; there are: ${known//$'\n'/ }" 2

store=$("$bazel" info output_base)/fuzz
failed=()
for target in "${chosen[@]}"; do
  folder=$store/${target##*:}
  mkdir -p "$folder/corpus"
  # These flags come after the test's own, and so replace them.
  "$bazel" run --config=asan "$target" -- -seed=0 -runs=-1 \
    -max_total_time="$seconds" -artifact_prefix="$folder/" "$folder/corpus" || failed+=("$target")
done
((${#failed[@]} == 0)) || fail "${failed[*]} failed; any input that did it is under $store"
echo "fuzz: nothing found"
