#!/usr/bin/env bash
# Usage: local_shell.sh HOST COMMAND...
# Stands in for ssh. Each HOST gets a daemon and folders of its own on this machine, so that Open MPI
# shares no memory between them.
set -euo pipefail

export TMPDIR=$TMPDIR/$1
export OMPI_MCA_osc_rdma_backing_directory=$TMPDIR
mkdir -p "$TMPDIR"
exec bash -c "${*:2}"
