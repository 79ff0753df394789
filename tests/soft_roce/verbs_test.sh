#!/usr/bin/env bash
# Boots the guest once, and runs one of the sets of sets.sh in it. Bazel starts it, among its runfiles.
set -euo pipefail

usage() {
  cat <<END
Usage: ./dev verbs-test [--libfabric RELEASE] [SET]

RELEASE is one of ${releases[*]%%=*} (default: 2.6), or the absolute path of a libfabric.so.1.

Sets:
  contract [FILTER]     The contract suite under both protocols, or the cases that match (default)
  faults [FILTER]       Cut rails, aborts and killed peers
  keys                  One-sided access with stale keys, and beyond rights and ranges
  short                 What ./dev test runs
  endings [OPTION]...   Start and end a job over and over: --ranks N, --cycles N, --abort
  run COMMAND...        Any command, with two rails and the tests' variables
END
}

fail() {
  printf 'verbs-test: %s\n' "$1" >&2
  exit "${2:-1}"
}

read -ra releases <<<"$SOFT_ROCE_RELEASES"
release=2.6
if [[ ${1:-} == --libfabric=* ]]; then set -- --libfabric "${1#*=}" "${@:2}"; fi
if [[ ${1:-} == --libfabric ]]; then
  [[ -n ${2:-} ]] || fail "--libfabric takes a release; see --help" 2
  release=$2
  shift 2
fi
if [[ ${1:-} == --help || ${1:-} == -h ]]; then usage && exit; fi
library=$release
for known in "${releases[@]}"; do
  [[ ${known%%=*} != "$release" ]] || library=${known#*=}/lib/libfabric.so.1
done
[[ $library == /* && -f $library ]] || fail "there is no libfabric '$release'; see --help" 2
(($# > 0)) || set -- contract
[[ $1 =~ ^(contract|faults|keys|short|endings|run)$ ]] || fail "there is no set '$1'; see --help" 2
[[ $1 != run || $# -gt 1 ]] || fail "run takes a command" 2

write_report() {
  printf '<testsuites><testsuite name="verbs">\n%s\n</testsuite></testsuites>\n' "$1" \
    >"${XML_OUTPUT_FILE:-/dev/null}"
}

if [[ -z $SOFT_ROCE_PREFIX ]]; then
  # Only a test may skip, and not in CI.
  [[ -n ${TEST_TARGET:-} && -z ${CI:-} ]] || fail "$SOFT_ROCE_WHY_ABSENT"
  echo "skipped: $SOFT_ROCE_WHY_ABSENT"
  write_report "<testcase name=\"$1\"><skipped/></testcase>"
  exit
fi

# One case of the contract suite sends 1 GiB. Elsewhere, more memory only makes the guest slower.
memory=3
[[ $1 != contract ]] || memory=8
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
status=0
FI_PROVIDER='verbs;ofi_rxm' WEFT_LIBFABRIC=$library WEFT_DISABLE_GDR=1 \
  GLIBC_TUNABLES=glibc.malloc.tcache_count=0 \
  tests/soft_roce/run.sh --prefix "$SOFT_ROCE_PREFIX" --rails 2 --both-ends --memory "$memory" \
  --timeout "${TEST_TIMEOUT:-14400}" --out "$out" tests/soft_roce/sets.sh "$out/cases.xml" "$@" || status=$?
[[ ! -e $out/cases.xml ]] || write_report "$(<"$out/cases.xml")"
exit "$status"
