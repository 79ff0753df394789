#!/usr/bin/env bash
# Usage: troubleshooting_test.sh [COMPONENT]
# Checks that every message on the troubleshooting page is in the built binaries. Unlike the
# sources, those hold each message unsplit, and no comments.
set -euo pipefail
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

readonly PAGE=docs/troubleshooting.md COMPONENT=${1:-} TEXT=$TEST_TMPDIR/text
export LC_ALL=C
cat cli/weft nccl_api/libnccl-net-weft.so ${COMPONENT:+"$COMPONENT"} | tr -cs '[:print:]' '\n' >"$TEXT"

# Prints the fixed parts of the messages in the first column of the page on stdin.
quoted_parts() {
  # shellcheck disable=SC2016
  grep -o '^| `[^|]*' | grep -o '`[^`]*`' | tr -d '`' | sed 's/…/\n/g' | sed 's/^ *//; s/ *$//; /^$/d' | sort -u
}

all_are_in_the_product() {
  quoted_parts | awk -v text="$TEXT" '
    BEGIN { RS = "\0"; getline product <text; RS = "\n" }
    !index(product, $0) { print "not in the product: " $0; failed = 1 }
    END { exit failed || NR == 0 }'
}

test_each_quoted_message_is_in_the_product() {
  awk '/^## / { left_out = $0 == "## Open MPI" } !left_out' $PAGE | all_are_in_the_product
}

test_each_quoted_message_of_open_mpi_is_in_the_component() {
  [[ -n $COMPONENT ]] || skip "there is no Open MPI"
  awk '/^## / { wanted = $0 == "## Open MPI" } wanted' $PAGE | all_are_in_the_product
}

test_no_row_escapes_the_check() {
  ! grep '^|' $PAGE | grep -vE '^\| `|^\| Message \||^\|---' || fail "these rows quote no message"
}

test_a_reworded_message_is_noticed() {
  expect_output 1 '^not in the product: is in use again after$' all_are_in_the_product \
    < <(sed 's/is back in use after/is in use again after/' $PAGE | grep -F 'in use again')
}

run_tests
