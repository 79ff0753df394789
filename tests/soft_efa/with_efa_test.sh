#!/usr/bin/env bash
# with-efa and soft-efa as a script uses them. This test itself runs on the device, so that it is
# skipped where that cannot run.
set -euo pipefail
# shellcheck source=/dev/null
source tests/cli/checks.sh

readonly RULES=tests/soft_efa/device_rules

test_the_status_of_the_command_is_passed_on() {
  expect_output 7 '' with-efa -- sh -c 'exit 7'
  expect_output 137 '' with-efa -- sh -c 'kill -KILL $$'
  expect_output 127 'no-such-command' with-efa -- no-such-command
}

test_a_mistake_fails_a_command_that_succeeds_unless_it_is_allowed() {
  local mistaken=("$RULES" --gtest_also_run_disabled_tests '--gtest_filter=*LeavesAMistake')
  expect_output 123 'soft-efa: mistake remote-key: a write' with-efa nics=2 -- "${mistaken[@]}"
  expect_output 123 'mistake remote-key' with-efa nics=2 allow=local-key -- "${mistaken[@]}"
  expect_output 0 'allowed remote-key' with-efa nics=2 allow=handle,remote-key -- "${mistaken[@]}"
}

test_the_totals_count_what_has_moved() {
  expect_output 0 ' writes=0 with-immediate=0 reads=1 rdma-bytes=200000 ' \
    with-efa nics=2 count=1 -- "$RULES" '--gtest_filter=*AReadBringsItsBytes'
}

test_sysfs_shows_the_model() {
  expect_output 0 '^0xefa1.p5.48xlarge$' with-efa efa1 nics=3 product=p5.48xlarge -- \
    cat /sys/class/infiniband/rdmap2/device/device /sys/devices/virtual/dmi/id/product_name
}

test_bad_input_is_named() {
  expect_output 125 'usage: with-efa' with-efa nics=2
  expect_output 125 'there is no option speed' with-efa speed=1 -- true
  expect_output 125 "rate: 'fast' is not a number" with-efa rate=fast -- true
  expect_output 125 'nics=-1 is not a count' with-efa nics=-1 -- true
  expect_output 125 'no mistake is called any' with-efa allow=any -- true
  expect_output 125 'there is no NIC 1' soft-efa silence 1
  expect_output 125 'no device answers' env -u SOFT_EFA_SOCKET soft-efa count
}

run_tests
