#!/usr/bin/env bash
# Usage: build_test.sh COMPILER
# What the build makes of an Open MPI that is missing or does not suit. It needs none itself.
set -euo pipefail
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

readonly COMPILER=$1 SITE=$TEST_TMPDIR/site FINDER=mpi_api/find_open_mpi.sh

# Usage: make_site BTL_HEADER_TEXT
make_site() {
  mkdir -p "$SITE"/{bin,lib,include/opal/{util,mca/btl}}
  touch "$SITE"/include/{opal_config.h,opal/util/proc.h} "$SITE/lib/libopen-pal.so"
  echo "$1" >"$SITE/include/opal/mca/btl/btl.h"
  # shellcheck disable=SC2016
  printf '#!/bin/sh\n[ "$1" = --showme:incdirs ] && echo %q || echo %q\n' "$SITE/include" "$SITE/lib" >"$SITE/bin/mpicc"
  chmod +x "$SITE/bin/mpicc"
}

compile() {
  "$COMPILER" -fsyntax-only -isystem "$SITE/include" -include mpi_api/btl_api.h -x c++ /dev/null
}

test_only_btl_api_3_1_compiles() {
  local text
  make_site '#define BTL_VERSION 310'
  compile
  for text in '#define BTL_VERSION 330' ''; do
    make_site "$text"
    expect_output 1 'needs BTL API 3.1.*OPEN_MPI_ROOT' compile
  done
}

test_a_site_is_found_only_with_its_headers() {
  make_site ''
  [[ $(OPEN_MPI_ROOT=$SITE $FINDER) == "$SITE/bin/mpirun"$'\n'"$SITE/lib"$'\n'"$SITE/include" ]] || fail "not found"
  rm "$SITE/include/opal/mca/btl/btl.h"
  expect_output 1 'with-devel-headers' env OPEN_MPI_ROOT="$SITE" $FINDER
  expect_output 1 'absolute prefix' env OPEN_MPI_ROOT=/nonexistent $FINDER
}

test_it_can_be_left_out() {
  expect_output 0 '^$' env OPEN_MPI_ROOT=none $FINDER
}

run_tests
