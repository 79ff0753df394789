#!/usr/bin/env bash
# Usage: component_path.sh MPIRUN FOLDER
# Prints a value for mca_base_component_path. As that replaces Open MPI's own folder, it has both.
set -euo pipefail

own=$("$(dirname "$1")/ompi_info" --path pkglibdir --parsable)
printf '%s:%s\n' "$2" "${own#path:pkglibdir:}"
