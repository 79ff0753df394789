#!/usr/bin/env bash
# What ./dev demo runs, with and without --nccl, on the software EFA device.
set -euo pipefail
source tests/cli/checks.sh

readonly DEMO=tests/nccl/demo/demo

require_the_device() {
  local reason
  reason=$(tests/soft_efa/with-efa -- true 2>&1) && return
  [[ -z ${CI:-} ]] || fail "$reason"
  skip "$reason"
}

test_it_sums_correctly_and_says_what_ran_on_what() {
  require_the_device
  local output
  output=$($DEMO)
  [[ $output =~ among\ 4\ processes.*NCCL\ 2\.30\.7.*rdmap0[^$'\n']*\+rdmap1.*libfabric\ 2\.6[^$'\n']*provider\ efa-direct ]] ||
    fail "$output"
  [[ $(grep -cE '^ *[0-9]+ (B|KiB|MiB) +(ring|tree) [A-Za-z0-9]+ +[0-9]+$' <<<"$output") == 11 ]] || fail "$output"
  [[ $output == *'8 MiB '*' 8388608'*'Every value was right on every rank.' ]] || fail "$output"
}

test_the_plain_demo_takes_the_nodes_own_provider() {
  require_the_device
  expect_output 0 'provider efa-direct' tests/soft_efa/with-efa -- \
    cli/weft demo --plugin nccl_api/libnccl-net-weft.so --ranks 2 --max-size 1K
}

test_it_fails_where_weft_cannot_start() {
  require_the_device
  WEFT_LIBFABRIC=/missing/libfabric.so.1 expect_output 1 'libfabric.*ncclCommInitRank' $DEMO --ranks 2
}

test_bad_arguments_get_one_line_and_status_2() {
  require_the_device
  local arguments
  for arguments in '--ranks 1' '--ranks 9' '--max-size lots' '--dance'; do
    # shellcheck disable=SC2086
    expect_output 2 $'^weft: [^\n]+$' $DEMO $arguments
  done
}

run_tests
