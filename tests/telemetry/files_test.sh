#!/usr/bin/env bash
# The files of real processes, as other programs read them.
set -euo pipefail
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

readonly DEMO=(cli/weft demo --plugin nccl_api/libnccl-net-weft.so --ranks 2 --max-size 64K)
HOSTILE=$(printf '../a"b\\\n\e[2J\xff} 1')
export HOSTILE PATH=$PATH:/usr/local/bin WEFT_METRICS_INTERVAL=10ms

use_new_folder() {
  WEFT_METRICS_DIR=$(mktemp -d "$TEST_TMPDIR/XXXXXX")
  export WEFT_METRICS_DIR
}

# Runs a command as process 1 of a host with that name.
in_container() {
  unshare --user --map-root-user --uts --mount --pid --fork true 2>/dev/null || skip "no namespaces"
  unshare --user --map-root-user --uts --mount --pid --fork python3 -c '
import os, socket, sys
socket.sethostname(os.environb[b"HOSTILE"])
os.execvp(sys.argv[1], sys.argv[1:])' "$@"
}

test_containers_with_equal_names_and_pids_give_files_that_promtool_accepts() {
  use_new_folder
  RANK=$HOSTILE in_container "${DEMO[@]}" >/dev/null
  WEFT_PROTOCOL=sendrecv in_container "${DEMO[@]}" >/dev/null
  local file files=("$WEFT_METRICS_DIR"/*.prom)
  [[ ${#files[@]} == 4 && $(find "$WEFT_METRICS_DIR" -mindepth 1 | wc -l) == 4 ]] || fail "${files[*]}"
  [[ -z $(cat "${files[@]}" | grep -v '^#' | sed 's/ [^ ]*$//' | sort | uniq -d) ]] ||
    fail "two files have the same series"
  for file in "${files[@]}"; do
    grep -q '^weft_process_ended.* 1$' "$file" || fail "$file has not ended"
    grep -qF 'peer_host="../a\"b\\??[2J?} 1"' "$file" || fail "$(grep peer_info "$file")"
  done
  type -P promtool >/dev/null || skip "no promtool"
  for file in "${files[@]}"; do expect_output 0 '^$' promtool check metrics <"$file"; done
}

test_a_requested_trace_is_json_whose_spans_all_end() {
  use_new_folder
  # shellcheck disable=SC2016
  WEFT_TRACE_MESSAGES=1 RANK=$HOSTILE in_container bash -c '
    cli/weft perf --plugin nccl_api/libnccl-net-weft.so --workload stream:64:2 --rounds 1 --time 30s &
    for _ in {1..2000}; do
      ! grep -qs "\"receive from " "$WEFT_METRICS_DIR"/*.json || exit 0
      touch "$WEFT_METRICS_DIR/trace.request" && sleep 0.01
    done
    exit 1'
  python3 - "$(grep -l '"receive from ' "$WEFT_METRICS_DIR"/*.json | head -1)" <<'PYTHON'
import json, sys, time
events = json.load(open(sys.argv[1], encoding="ascii"))["traceEvents"]
begins, ends = ({e["id2"]["local"]: e for e in events if e["ph"] == ph} for ph in "be")
assert begins and begins.keys() == ends.keys()
assert all(begins[key]["ts"] <= ends[key]["ts"] <= time.time() * 1e6 for key in begins)
assert any(e["name"].startswith('receive from ../a"b\\??[2J?} 1 (') for e in begins.values())
PYTHON
}

test_a_full_folder_costs_each_process_one_warning_and_leaves_no_scraps() {
  use_new_folder
  local output
  # shellcheck disable=SC2016
  output=$(in_container bash -ec '
    mount -t tmpfs -o size=4k none "$WEFT_METRICS_DIR"
    "$@" >/dev/null
    ls -A "$WEFT_METRICS_DIR"' - "${DEMO[@]}" 2>&1) || { (($? == 77)) && skip "no namespaces"; fail "$output"; }
  [[ $(grep -c '^Weft: .*WEFT_METRICS_DIR.*No space left' <<<"$output") == 2 ]] || fail "$output"
  [[ $output != *.tmp* ]] || fail "$output"
}

test_a_limit_on_file_sizes_kills_no_process() {
  use_new_folder
  ulimit -f 1
  expect_output 0 'WEFT_METRICS_DIR.*File too large' "${DEMO[@]}"
}

test_a_bad_interval_is_refused() {
  WEFT_METRICS_INTERVAL=0 expect_output 1 'WEFT_METRICS_INTERVAL is "0", but must be a time from 10ms' "${DEMO[@]}"
}

run_tests
