# shellcheck shell=bash
# Sourced by the tests that start mpirun, whose path is in MPIRUN.
# shellcheck source=tests/cli/checks.sh
source tests/cli/checks.sh

# shellcheck disable=SC2034
readonly JOB=$PWD/tests/mpi_api/job LOG=$TEST_TMPDIR/log
# Open MPI sees two hosts, though both are on loopback. It lays windows out differently for a rank
# that is alone on its host.
# shellcheck disable=SC2034,SC2054
readonly TWO_HOSTS=(--host 127.0.0.2:2,127.0.0.3:1 --mca plm_rsh_agent "$PWD/tests/mpi_api/local_shell.sh"
  --mca plm_rsh_no_tree_spawn 1)

# Open MPI's sockets need a short path.
TMPDIR=$(mktemp -d /tmp/mpi.XXXXXX)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR HOME=$TMPDIR

OMPI_MCA_mca_base_component_path=$(mpi_api/component_path.sh "$MPIRUN" "$PWD/mpi_api")
export OMPI_MCA_mca_base_component_path
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=weft,self OMPI_MCA_osc=rdma OMPI_MCA_coll=basic,libnbc,self,tuned
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
# mpirun wants to find a remote shell, though it uses none.
export OMPI_MCA_plm_rsh_agent=false
export OMPI_MCA_btl_base_verbose=1 OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0
((EUID != 0)) || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Usage: launch RANKS [MPIRUN OPTION]... PROGRAM [ARGUMENT]...
launch() {
  local status=0
  LC_ALL=C timeout --verbose --kill-after=5 50 "$MPIRUN" --oversubscribe --bind-to none -n "$@" \
    </dev/null >"$LOG" 2>&1 || status=$?
  ! grep -q 'timeout: sending signal' "$LOG" || fail "mpirun -n $* hung: $(<"$LOG")"
  return $status
}

# Usage: weft_has_carried RANKS [BYTES]
# Checks the last job's log: Open MPI chose no other component between two ranks, and Weft counted
# at least the traffic that the program reported, or else BYTES.
weft_has_carried() {
  awk -v ranks="$1" -v needed_bytes="${2:-0}" '
    function refuse(why) { print "another transport: " why; failed = 1; exit 1 }
    /bml: Using / && !/Using (weft|self) btl/ { refuse($0) }
    /bml: Using weft btl/ { ++pairs }
    /^needed / { needed_bytes += $2; needed_atomics += $5 }
    sub(/.*btl:weft: rank [0-9]+ has started /, "") { ++reports; bytes += $4 + $9 + $14; atomics += $16 }
    END {
      if (failed) exit 1
      if (reports != ranks || pairs != ranks * (ranks - 1)) refuse(reports + 0 " ranks and " pairs + 0 " pairs used Weft")
      if (needed_bytes == 0 || bytes < needed_bytes) refuse("Weft carried " bytes " of " needed_bytes " bytes")
      if (atomics < needed_atomics) refuse("Weft carried " atomics " of " needed_atomics " atomics")
    }' "$LOG"
}

# Takes the arguments of `launch`. LEAST_BYTES is for a program that does not say what it needed.
passes_over_weft() {
  launch "$@" || fail "mpirun -n $* exited with $?: $(<"$LOG")"
  weft_has_carried "$1" "${LEAST_BYTES:-0}" || fail "$(<"$LOG")"
  ! grep '^Weft: ' "$LOG" || fail "Weft has complained"
}

# Usage: fails_with PATTERN LAUNCH_ARGUMENT...
fails_with() {
  ! launch "${@:2}" || fail "the job has passed: $(<"$LOG")"
  grep -Eq "$1" "$LOG" || fail "there is no /$1/ in: $(<"$LOG")"
}
