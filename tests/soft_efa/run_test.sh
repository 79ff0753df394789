#!/usr/bin/env bash
# Usage: run_test.sh ARGUMENT...
# Runs with-efa as a Bazel test. Where this machine cannot, the test is skipped, or fails in CI.
set -euo pipefail

readonly WITH_EFA=tests/soft_efa/with-efa

status=0
"$WITH_EFA" "$@" || status=$?
# The command itself may have ended with 77.
if ((status != 77)) || [[ -n ${CI:-} ]] || "$WITH_EFA" -- true 2>/dev/null; then exit "$status"; fi

echo "skipped, for the reason above"
cat >"${XML_OUTPUT_FILE:-/dev/null}" <<XML
<testsuites><testsuite name="soft_efa">
<testcase name="${TEST_TARGET:-all}">
<skipped/>
</testcase>
</testsuite></testsuites>
XML
