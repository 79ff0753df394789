#!/usr/bin/env bash
# Prints three lines about the Open MPI to build against: its mpirun, its library directory, and its
# include directories. Prints nothing if no installation has the headers that a component needs.
set -euo pipefail

root=${OPEN_MPI_ROOT:-}
[[ $root != none ]] || exit 0
# Debian's plain names may belong to another MPI.
compiler=/usr/bin/mpicc.openmpi launcher=/usr/bin/mpirun.openmpi
[[ -z $root ]] || compiler=$root/bin/mpicc launcher=$root/bin/mpirun

read -ra headers <<<"$("$compiler" --showme:incdirs 2>/dev/null)"
read -ra libraries <<<"$("$compiler" --showme:libdirs 2>/dev/null)"
for header_folder in "${headers[@]}"; do
  for library_folder in "${libraries[@]}"; do
    [[ $launcher == /* && -e $header_folder/opal/mca/btl/btl.h && -e $library_folder/libopen-pal.so ]] || continue
    printf '%s\n' "$launcher" "$library_folder" "${headers[*]}"
    exit 0
  done
done

if [[ -n $root ]]; then
  echo "OPEN_MPI_ROOT=$root must be 'none', or the absolute prefix of an Open MPI that was configured --with-devel-headers" >&2
  exit 1
fi
