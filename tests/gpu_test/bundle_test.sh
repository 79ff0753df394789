#!/usr/bin/env bash
# Usage: bundle_test.sh LIBFABRIC_PREFIX COMPILER_PREFIX
# The GPU test's bundle is complete, and each of its verdicts can fail. PyTorch is a fake.
set -euo pipefail
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

readonly PREFIXES=("$@") PLUGIN=nccl_api/libnccl-net-weft.so
readonly BUNDLE="$TEST_TMPDIR/a copy" FAKES=$TEST_TMPDIR/fakes LOGS=$TEST_TMPDIR/logs

gpu_test/bundle.sh "$TEST_TMPDIR/made" $PLUGIN "${PREFIXES[@]}"
mv "$TEST_TMPDIR/made" "$BUNDLE"
install -D tests/gpu_test/fake_torch.py "$FAKES/torch.py"

need_python() {
  command -v python3 >/dev/null || skip "there is no python3"
}

run_bundle() {
  PYTHONPATH=$FAKES TMPDIR=$TEST_TMPDIR "$BUNDLE/run" --max-size 16 --logs "$LOGS" "$@"
}

expect_hung_rank_gone() {
  local pid
  pid=$(sed -n 's/^hanging as process //p' "$1")
  [[ -n $pid && ! -e /proc/$pid ]] || fail "process '$pid' was left running"
}

test_libfabric_needs_only_the_bundle_and_glibc() {
  local outside
  [[ -z $(find "$BUNDLE" -type l) ]] || fail "there are symbolic links"
  outside=$(env -i "$(command -v ldd)" "$BUNDLE/libfabric/libfabric.so.1" | grep -F '=>' |
    grep -vF "=> $BUNDLE/" | grep -Ev '^\s*lib(c|m|dl|rt|pthread)\.so' || true)
  [[ -z $outside ]] || fail "$outside"
  expect_output 0 'libfabric 2\.6 \([^)]*/a copy/libfabric/' env -i NCCL_DEBUG=INFO FI_PROVIDER=tcp \
    FI_TCP_IFACE=lo WEFT_LIBFABRIC="$BUNDLE/libfabric/libfabric.so.1" \
    cli/weft demo --plugin "$BUNDLE/plugin/libnccl-net-weft.so" --ranks 2 --max-size 64K
}

test_each_library_has_its_licence() {
  local library package
  for library in "$BUNDLE"/libfabric/*; do
    package=$(sed -n "s/^${library##*/}: conda-forge's \(.*\), ..*/\1/p" "$BUNDLE/licenses/INDEX")
    [[ -n $package && -n $(ls "$BUNDLE/licenses/$package") ]] || fail "$library has none"
  done
}

test_a_bundle_over_the_limit_is_not_made() {
  truncate --size 50M "$TEST_TMPDIR/large.so"
  expect_output 1 'must stay under 50 MiB' \
    gpu_test/bundle.sh "$TEST_TMPDIR/over" "$TEST_TMPDIR/large.so" "${PREFIXES[@]}"
  ! compgen -G "$TEST_TMPDIR/over*" || fail "it was left behind"
}

test_another_folder_is_not_replaced() {
  expect_output 1 'is not a bundle' gpu_test/bundle.sh "$FAKES" $PLUGIN "${PREFIXES[@]}"
  [[ -e $FAKES/torch.py ]] || fail "it was emptied"
}

test_every_run_passes_with_its_own_protocols() {
  need_python
  NCCL_PROTO=LL WEFT_ALLOW_UNSAFE_PROTO=1 expect_output 0 \
    'NET/Weft : using \([^)]*/a copy/libfabric/libfabric.so.1\), provider tcp.*forced.*7 passed, 0 failed' run_bundle
  cd "$LOGS"
  ! grep -E '^(NCCL_PROTO|WEFT_PROTOCOL)=' default-* || fail "the default run has a protocol set"
  ! grep ^WEFT_ALLOW_UNSAFE_PROTO default-* ./*-Simple-* || fail "a safe run is forced"
  expect_output 0 ^3$ grep -cxE 'NCCL_PROTO=LL128|WEFT_PROTOCOL=sendrecv|WEFT_ALLOW_UNSAFE_PROTO=1' \
    sendrecv-LL128-rank1.log
  [[ $(grep -h ^NCCL_HOSTID= default-* | sort -u | wc -l) == 2 ]] || fail "the ranks share a host id"
}

test_the_users_provider_and_libfabric_win() {
  need_python
  FI_PROVIDER=efa WEFT_LIBFABRIC=/site/libfabric.so.1 \
    expect_output 0 'using \(/site/libfabric.so.1\), provider efa' run_bundle default
}

test_a_log_without_weft_fails() {
  need_python
  FAULT=sockets expect_output 1 "rank 0 did not use Weft: .*0 passed, 1 failed" run_bundle default
  FAULT='some sockets' expect_output 1 'did not use Weft alone' run_bundle default
  FAULT='other protocol' expect_output 1 "did not use Weft's sendrecv" run_bundle sendrecv-Simple
}

test_one_wrong_bit_fails() {
  need_python
  local operation
  for operation in all-reduce all-gather send/recv; do
    FAULT="wrong $operation" expect_output 1 \
      "rank 1 .* $operation of 12 bytes, round 1: wrong data in 1 of 3 elements; element 2 " run_bundle default
  done
}

test_wrong_data_is_excused_only_under_a_protocol_that_weft_calls_unsafe() {
  need_python
  FAULT='wrong all-reduce' expect_output 1 'right to refuse LL128.*1 passed, 1 failed: rdma-LL$' \
    run_bundle rdma-LL rdma-LL128
}

test_gpudirect_that_is_offered_must_be_used() {
  need_python
  FAULT='unused GPUDirect' expect_output 1 'did not use the GPUDirect' run_bundle default
}

test_a_crashed_rank_fails_without_waiting_for_its_peer() {
  need_python
  FAULT=crash expect_output 1 'rank 0 was stopped.*rank 1 died of signal 9 in all-reduce' run_bundle default
}

test_a_rank_that_leaves_early_fails() {
  need_python
  FAULT='early exit' expect_output 1 'rank 0 exited before it had finished' run_bundle default
}

test_a_hung_rank_is_killed_and_the_budget_holds() {
  need_python
  FAULT=hang expect_output 1 'rank 1 was still running at the deadline.*not started.*0 passed, 7 failed' \
    run_bundle --budget 3
  expect_hung_rank_gone "$LOGS/default-rank1.log"
}

test_a_terminated_runner_stops_its_ranks() {
  need_python
  local logs=$TEST_TMPDIR/terminated runner
  FAULT=hang PYTHONPATH=$FAKES TMPDIR=$TEST_TMPDIR "$BUNDLE/run" --max-size 16 --logs "$logs" --budget 20 &
  runner=$!
  until grep -qs hanging "$logs/default-rank1.log"; do
    kill -0 $runner || fail "it ended"
    sleep 0.05
  done
  kill $runner
  ! wait $runner || fail "it passed"
  expect_hung_rank_gone "$logs/default-rank1.log"
}

test_an_abort_needs_an_outstanding_transfer() {
  need_python
  FAULT='nothing outstanding' expect_output 1 'no transfer to abort' run_bundle default
}

test_a_hung_abort_fails() {
  need_python
  FAULT='hung abort' expect_output 1 'rank 0 was still running at the deadline in abort' \
    run_bundle default --deadline 3
}

test_older_calls_abort_too() {
  need_python
  local call
  for call in _abort _shutdown; do
    ABORT_CALL=$call expect_output 0 '1 passed' run_bundle default
    expect_output 0 ^aborted$ grep -x aborted "$LOGS/default-rank0.log"
  done
  ABORT_CALL=none expect_output 1 'cannot abort a communicator' run_bundle default
}

test_no_gpu_or_no_pytorch_is_not_a_pass() {
  need_python
  FAULT='no gpu' expect_output 77 'not run: .* sees no GPU' run_bundle
  FAULT='no torch' expect_output 77 'not run: .* cannot import PyTorch' run_bundle
  expect_output 77 'not run: there is no python3' env PATH="$FAKES" "$BUNDLE/run"
}

run_tests
