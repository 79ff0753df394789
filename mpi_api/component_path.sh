#!/usr/bin/env bash
# Usage: component_path.sh MPIRUN FOLDER
# Prints an mca_base_component_path with FOLDER and the default directory, which it would replace.
set -euo pipefail

own=$("$(dirname "$1")/ompi_info" --path pkglibdir --parsable)
printf '%s:%s\n' "$2" "${own#path:pkglibdir:}"
