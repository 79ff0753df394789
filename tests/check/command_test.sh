#!/usr/bin/env bash
# weft check, on Weft and on plugins with one fault each.
set -euo pipefail
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

readonly CHECK=(cli/weft check)
readonly PLUGIN=nccl_api/libnccl-net-weft.so
readonly BROKEN=tests/check/libnccl-net-broken.so

# A fault, the case that it must fail, and the reason given.
readonly FAULTS='
lacks-test          load                the table has no test
has-no-device       init                it has no device
crashes             connect             the sender died of SIGSEGV in isend
exits               connect             the sender exited with status 3 in closeSend
forgets-speed       properties          speed is not set
overruns-properties properties          wrote beyond
fuses-in-place      fused-devices       not the number of a new device
overruns-handle     handle              listen wrote outside
no-self-connect     self                connect
few-listeners       many-comms          listen
keeps-listener      unused-listener     closeListen
cannot-abort        abort               closeSend
global-finalize     communicators       isend
inits-once          reload              init
main-thread-only    threads             listen
damages             receive-first       held other bytes
damages             send-first          held other bytes
reports-capacity    short-send          was reported as
refuses-empty       empty               isend
one-way             both-ways           irecv
reorders            order               message 1, of 102400 bytes, was reported as 31
shallow             depth               isend
send-done-early     send-done           held other bytes
receive-done-early  receive-done        held other bytes
few-tags            tags                isend
needs-sizes         null-sizes          died of SIGABRT in test
keeps-hint          optional-completion left the hint
registers-once      registration        regMr
ignores-tags        group-tags          buffer 1 of 8 was sent
group-done-early    group-done          done before its last message
overstates-size     largest             isend'
readonly HANGS='
never-done          connect             timed out after 5s: the sender was waiting for a send to complete
connect-blocks      connect-returns     timed out after 5s: the sender was stuck in connect
accept-blocks       accept-returns      timed out after 5s: the receiver was stuck in accept
defers-send         idle-after-done     timed out after 5s: .*the receiver was waiting for a receive'

# Usage: expect_caught FAULT CASE REASON [OPTION]...
expect_caught() {
  FAULT=$1 expect_output 1 "failed +abi\\.$2 [^"$'\n'"]*$3.* 1 failed" \
    "${CHECK[@]}" $BROKEN --case "abi.$2" "${@:4}"
}

test_each_fault_fails_its_case_and_is_explained() {
  local fault name reason
  while read -r fault name reason; do
    expect_caught "$fault" "$name" "$reason"
  done <<<"${FAULTS:1}"
}

test_a_hang_is_one_failed_row_that_says_where() {
  local fault name reason job jobs=()
  while read -r fault name reason; do
    expect_caught "$fault" "$name" "$reason" --timeout 5s &
    jobs+=($!)
  done <<<"${HANGS:1}"
  for job in "${jobs[@]}"; do wait "$job"; done
}

test_every_demand_of_the_abi_has_a_fault() {
  diff <("${CHECK[@]}" --list --case abi | awk '{ print $1 }' | sort) \
    <(awk 'NF { print "abi." $2 }' <<<"$FAULTS$HANGS" | sort -u)
}

test_without_a_fault_the_same_plugin_passes() {
  expect_output 0 ' 0 failed, 1 skipped' "${CHECK[@]}" $BROKEN --case abi
}

test_the_cases_after_a_crash_still_run() {
  FAULT=needs-sizes expect_output 1 'failed +abi.null-sizes.*passed +abi.registration' \
    "${CHECK[@]}" $BROKEN --case abi.null-sizes,abi.registration --jobs 1
}

test_a_plugin_that_cannot_start_fails_once() {
  FAULT=has-no-device expect_output 1 'skipped +abi.order +abi.init failed.*1 case failed' \
    "${CHECK[@]}" $BROKEN
  expect_output 1 'failed +abi.load' "${CHECK[@]}" tests/cli/checks.sh
}

test_promises_bind_only_weft_unless_asked() {
  export FAULT=mute
  expect_output 0 'need not keep.*failed +promise.garbage-handle .*no warning' \
    "${CHECK[@]}" $BROKEN --case promise.garbage-handle
  expect_output 1 '1 case failed' "${CHECK[@]}" $BROKEN --case promise.garbage-handle --strict
  expect_output 0 '"name": "Weft",.*"abi": 8,.*"strict": true,.*"passed": true,.*"promise.garbage-handle"' \
    "${CHECK[@]}" $PLUGIN --case promise.garbage-handle --abi 8 --json
}

test_a_jobs_variables_change_nothing() {
  export WEFT_ABORT_ON_ERROR=1 WEFT_METRICS_DIR=$TEST_TMPDIR/metrics NCCL_NET=Libfabric
  expect_output 0 '^Weft .*passed +promise.sender-aborts' "${CHECK[@]}" $PLUGIN --case promise.sender-aborts
  [[ ! -e $WEFT_METRICS_DIR ]] || fail "it wrote metrics"
}

test_bad_arguments_get_one_line_and_status_2() {
  local arguments
  for arguments in './nowhere.so' '--case abi.oder' '--skip abi,promise' '--abi 5' '--jobs 0' \
    '--timeout never' "$PLUGIN --device 9" 'a b'; do
    # shellcheck disable=SC2086
    expect_output 2 $'^weft: [^\n]+$' "${CHECK[@]}" $arguments
  done
}

run_tests
