#!/bin/bash
# Keeps jobs off a node that `weft doctor` finds unhealthy: Slurm drains a node whose prolog fails, and
# requeues the batch job. This has not run on a real cluster.
#
# In slurm.conf:
#   Prolog=/etc/slurm/prolog.sh
#   PrologFlags=Alloc
set -euo pipefail

# A prolog has no PATH, and none of the job's variables. Give it those of the site in /etc/default/weft:
#   PATH=/opt/weft/bin:$PATH
#   LD_LIBRARY_PATH=/opt/amazon/efa/lib
#   WEFT_REQUIRE=provider=efa,nics=32,gdr
export PATH=/usr/local/bin:/usr/bin:/bin
set -a
# shellcheck source=/dev/null
[[ ! -e /etc/default/weft ]] || source /etc/default/weft
set +a

# Check the whole node, and not only the job's share. That briefly takes memory on a GPU, so it suits
# nodes that run one job at a time.
unset CUDA_VISIBLE_DEVICES

report=$(weft doctor 2>&1) && exit 0
logger --tag "weft-prolog-$SLURM_JOB_ID" --priority daemon.err <<<"$report"
exit 1
