# shellcheck shell=bash
# Sourced by the shell tests. Runs each function named test_*, and reports them as Bazel expects.

fail() {
  printf 'FAILED: %s\n' "$*" >&2
  exit 1
}

# Usage: expect_output STATUS PATTERN COMMAND...
expect_output() {
  local wanted=$1 pattern=$2 status=0 output
  shift 2
  output=$("$@" 2>&1) || status=$?
  [[ $status == "$wanted" ]] || fail "$* exited with $status, not $wanted: $output"
  [[ $output =~ $pattern ]] || fail "$* printed no /$pattern/: $output"
}

skip() {
  [[ -z ${CI:-} ]] || fail "CI must not skip a test: $*"
  echo "skipped: $*"
  exit 77
}

run_tests() {
  local name status failures=0 cases=
  for name in $(compgen -A function test_); do
    echo "== $name"
    set +e
    (
      set -e
      "$name"
    )
    status=$?
    set -e
    cases+="<testcase name=\"$name\">"$'\n'
    case $status in
      0) ;;
      77) cases+=$'<skipped/>\n' ;;
      *) cases+=$'<failure/>\n' && ((++failures)) ;;
    esac
    cases+=$'</testcase>\n'
  done
  printf '<testsuites><testsuite name="shell">\n%s</testsuite></testsuites>\n' "$cases" \
    >"${XML_OUTPUT_FILE:-/dev/null}"
  ((failures == 0))
}
