#!/usr/bin/env bash
# What ./dev demo --nccl runs, from the folder of the build's output. WEFT_LIBFABRIC names libfabric.
set -euo pipefail

# WEFT_DISABLE_GDR keeps Weft from using the machine's real GPUs.
export FI_PROVIDER=efa WEFT_DISABLE_GDR=1 WEFT_RAILS=${WEFT_RAILS:-2}
exec tests/soft_efa/with-efa nics=2 -- tests/nccl/demo/all_reduce "$@"
