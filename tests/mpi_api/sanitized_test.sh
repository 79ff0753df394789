#!/usr/bin/env bash
# One small job, for the sanitizers.
set -euo pipefail
# shellcheck source=tests/mpi_api/jobs.sh
source tests/mpi_api/jobs.sh

# Open MPI leaks, patches the calls that a sanitizer intercepts, and has atomics that it cannot see.
export ASAN_OPTIONS=detect_leaks=0 OMPI_MCA_memory=^patcher
export TSAN_OPTIONS="$TSAN_OPTIONS ignore_noninstrumented_modules=1"

test_threads_datatypes_and_windows() {
  passes_over_weft 2 "$JOB" threads datatypes windows
}

run_tests
