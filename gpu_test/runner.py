"""Tests Weft through real NCCL, with two ranks on the first GPU.

Each run checks all-reduce, all-gather and send/recv, closes, and then aborts a
transfer. It uses tcp on loopback and the bundled libfabric, unless FI_PROVIDER
or WEFT_LIBFABRIC is set.

Exit status: 0 passed, 1 failed, 2 bad usage, 77 no GPU or no PyTorch.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

BUNDLE = Path(__file__).resolve().parent
PLUGIN_FOLDER = BUNDLE / "plugin"
RANKS = 2
NOT_RUN = 77
POLL_SECONDS = 0.02
# A process that is stuck in the GPU's driver outlives even SIGKILL.
KILL_SECONDS = 5
EXCERPT_LINES = 8

DEFAULTS = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    # So that GPUDirect and its flush run wherever Weft offers them.
    "NCCL_NET_GDR_LEVEL": "SYS",
    "NCCL_NET_FORCE_FLUSH": "1",
    "WEFT_LIBFABRIC": str(BUNDLE / "libfabric" / "libfabric.so.1"),
}
FIXED = {
    # NCCL before 2.21 takes no path here.
    "NCCL_NET_PLUGIN": "weft",
    "NCCL_NET": "Weft",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
    # PyTorch's watchdog must leave the abort to the rank. The second name is the older one.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "NCCL_ASYNC_ERROR_HANDLING": "0",
}
# Inherited, these would change what a run tests, divert its log, or block before the abort.
REMOVED = (
    "WEFT_PROTOCOL",
    "OFI_NCCL_PROTOCOL",
    "WEFT_ALLOW_UNSAFE_PROTO",
    "NCCL_PROTO",
    "NCCL_ALLOC_P2P_NET_LL_BUFFERS",
    "NCCL_COMM_ID",
    "NCCL_DEBUG_FILE",
    "TORCH_NCCL_BLOCKING_WAIT",
    "NCCL_BLOCKING_WAIT",
    "TORCH_DISTRIBUTED_DEBUG",
)


@dataclass(frozen=True)
class Run:
    """A choice of protocols. An empty one is left to Weft."""

    weft: str = ""
    nccl: str = ""

    @property
    def name(self) -> str:
        return f"{self.weft}-{self.nccl}" if self.nccl else "default"

    @property
    def forced(self) -> bool:
        return self.nccl in ("LL", "LL128")

    def settings(self) -> dict[str, str]:
        if not self.nccl:
            return {}
        settings = {"WEFT_PROTOCOL": self.weft, "NCCL_PROTO": self.nccl}
        if self.forced:
            settings["WEFT_ALLOW_UNSAFE_PROTO"] = "1"
        if self.nccl == "LL":
            # Without it, send/recv over a network uses Simple whatever NCCL_PROTO says.
            settings["NCCL_ALLOC_P2P_NET_LL_BUFFERS"] = "1"
        return settings

    def describe(self) -> str:
        text = " ".join(f"{name}={value}" for name, value in self.settings().items())
        if self.forced:
            return f"{text} (forced: Weft refuses {self.nccl} where it judges it unsafe)"
        return text or "WEFT_PROTOCOL and NCCL_PROTO unset"


# The forced runs come last, so that they cannot use up the others' time.
RUNS = [Run()] + [
    Run(weft, nccl) for nccl in ("Simple", "LL", "LL128") for weft in ("rdma", "sendrecv")
]


@dataclass(frozen=True)
class Outcome:
    """How a child ended."""

    status: int | None  # None if the runner had to kill it.
    log: str

    def last(self, kind: str) -> str:
        """The text of the child's latest report of that kind, if any."""
        found: list[str] = re.findall(rf"gpu-test {kind}: (.*)", self.log)
        return found[-1] if found else ""

    def weft_line(self) -> str:
        found = re.search(r"NET/Weft : using .*", self.log)
        return found[0] if found else ""

    def excerpt(self) -> list[str]:
        lines = [line for line in self.log.splitlines() if line.strip()]
        warnings = [line for line in lines if "NCCL WARN" in line]
        return list(dict.fromkeys(warnings[:EXCERPT_LINES] + lines[-EXCERPT_LINES:]))


@dataclass(frozen=True)
class Child:
    arguments: list[str]
    environment: dict[str, str]
    log: Path


def stop(process: subprocess.Popen[bytes]) -> None:
    # A rank answers SIGUSR1 by logging where it is stuck.
    for number, seconds in ((signal.SIGUSR1, 0.2), (signal.SIGKILL, KILL_SECONDS)):
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)


def supervise(children: list[Child], seconds: float) -> list[Outcome]:
    """Runs Python children until all have ended, one has failed, or the time is up."""
    deadline = time.monotonic() + seconds
    processes = []
    with contextlib.ExitStack() as cleanup:
        for child in children:
            with child.log.open("wb") as log:
                process = subprocess.Popen(
                    [sys.executable, "-u", *child.arguments],
                    env=child.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                )
            cleanup.callback(stop, process)
            processes.append(process)
        while True:
            statuses = [process.poll() for process in processes]
            if any(statuses) or None not in statuses or time.monotonic() >= deadline:
                break
            time.sleep(POLL_SECONDS)
    return [
        Outcome(status, child.log.read_text(encoding="utf-8", errors="replace"))
        for status, child in zip(statuses, children)
    ]


def rank_environment(run: Run, rank: int) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in REMOVED}
    for name, value in DEFAULTS.items():
        if not environment.get(name, "").strip():
            environment[name] = value
    # libfabric's folder stays off the path: its libibverbs would break a site's own libfabric.
    folders = [str(PLUGIN_FOLDER), environment.get("LD_LIBRARY_PATH", "")]
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    # As two hosts, the ranks may share a GPU, and must use the network.
    environment["NCCL_HOSTID"] = f"weft-gpu-test-{rank}"
    return {**environment, **FIXED, **run.settings()}


def describe_end(status: int | None) -> str:
    if status is None:
        return "was still running at the deadline"
    return f"died of signal {-status}" if status < 0 else f"exited with status {status}"


def fault_of(run: Run, outcome: Outcome) -> str:
    """Why this rank fails the run, or nothing."""
    if outcome.status != 0:
        where = f"{describe_end(outcome.status)} in {outcome.last('step') or 'start-up'}"
        return ": ".join(filter(None, [where, outcome.last("error")]))
    if not outcome.last("passed"):
        return "exited before it had finished its checks"
    routes = set(re.findall(r"via (NET/\w+|P2P|SHM)", outcome.log))
    if "NET/Weft" not in routes:
        return "did not use Weft: NCCL's log has no 'via NET/Weft'"
    if len(routes) > 1:
        return f"did not use Weft alone: NCCL's log has {', '.join(sorted(routes))}"
    if not outcome.weft_line():
        return "did not log Weft's choice of libfabric and provider"
    if run.weft and not re.search(rf"protocol {run.weft}\b", outcome.weft_line()):
        return f"did not use Weft's {run.weft} protocol"
    if "GPUDirect on" in outcome.weft_line() and "GDRDMA" not in outcome.log:
        return "did not use the GPUDirect that Weft offered"
    return ""


def is_foreseen(run: Run, outcome: Outcome) -> bool:
    """Whether the rank got wrong data from a protocol that Weft had called unsafe."""
    safe = re.search(r"safe for ([\w,]+)", outcome.weft_line())
    unsafe = safe is not None and run.nccl not in safe[1].split(",")
    return run.forced and unsafe and outcome.last("error").startswith("wrong data")


def perform(run: Run, logs: Path, max_bytes: int, seconds: float) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="weft-ranks-") as folder:
        common = [folder, str(max_bytes), str(math.ceil(seconds) + KILL_SECONDS)]
        children = [
            Child(
                [str(BUNDLE / "rank.py"), str(rank), *common],
                rank_environment(run, rank),
                logs / f"{run.name}-rank{rank}.log",
            )
            for rank in range(RANKS)
        ]
        outcomes = supervise(children, seconds)
    elapsed = time.monotonic() - start

    if outcomes[0].weft_line():
        print(f"  {outcomes[0].weft_line()}")
    faults = [fault_of(run, outcome) for outcome in outcomes]
    if not any(faults):
        print(f"  passed in {elapsed:.1f} s: {outcomes[0].last('passed')}")
        return True
    if any(is_foreseen(run, outcome) for outcome in outcomes):
        print(f"  passed: the data was wrong, so Weft is right to refuse {run.nccl} here")
        return True
    one_failed = any(outcome.status for outcome in outcomes)
    for rank, (outcome, fault) in enumerate(zip(outcomes, faults)):
        if one_failed and outcome.status is None:
            print(f"  rank {rank} was stopped, as its peer had failed")
        elif fault:
            print(f"  FAILED after {elapsed:.1f} s: rank {rank} {fault}")
            print("\n".join(f"    | {line}" for line in outcome.excerpt()))
    return False


def require_gpu(seconds: float) -> None:
    with tempfile.TemporaryDirectory(prefix="weft-probe-") as folder:
        probe = Child([str(BUNDLE / "probe.py")], dict(os.environ), Path(folder) / "log")
        (outcome,) = supervise([probe], seconds)
    if outcome.last("lacks"):
        print(f"gpu-test: not run: {outcome.last('lacks')}", file=sys.stderr)
        sys.exit(NOT_RUN)
    if outcome.status != 0:
        sys.exit(f"{outcome.log}gpu-test: the search for a GPU {describe_end(outcome.status)}")
    print(f"gpu-test: {outcome.last('found')}")


def parse_seconds(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds from 1 to 999999")
    return int(text)


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([0-9]+)([KM]?)", text.upper())
    size = int(found[1]) << {"": 0, "K": 10, "M": 20}[found[2]] if found else 0
    if not 4 <= size <= 32 << 20:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size from 4 to 32M")
    return size


def parse_run(text: str) -> Run:
    for run in RUNS:
        if run.name.lower() == text.lower():
            return run
    raise argparse.ArgumentTypeError(f"there is no run '{text}'; see --help")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    names = ", ".join(run.name for run in RUNS)
    add("runs", nargs="*", type=parse_run, metavar="RUN", help=f"{names} (default: all)")
    add("--max-size", type=parse_size, default="32M", metavar="SIZE", help="of a tensor (32M)")
    add("--deadline", type=parse_seconds, default=90, metavar="SECONDS", help="for a run (90)")
    add("--budget", type=parse_seconds, default=360, metavar="SECONDS", help="for all runs (360)")
    add("--logs", type=Path, metavar="FOLDER", help="for the ranks' logs (a new temporary one)")
    return parser.parse_args()


def exit_on_signal(number: int, _frame: object) -> NoReturn:
    # Unwinding is what stops the children.
    sys.exit(128 + number)


def main() -> int:
    options = parse_options()
    end = time.monotonic() + options.budget
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_on_signal)
    # In either case the loader might find some other copy of Weft.
    if not (PLUGIN_FOLDER / "libnccl-net-weft.so").is_file():
        sys.exit(f"gpu-test: {PLUGIN_FOLDER} lacks the plugin; ./dev gpu-test makes a whole bundle")
    if re.search("[:;]", str(BUNDLE)):
        sys.exit("gpu-test: LD_LIBRARY_PATH cannot hold a path with ':' or ';'; move the bundle")
    require_gpu(min(options.deadline, options.budget))

    logs = options.logs or Path(tempfile.mkdtemp(prefix="weft-gpu-test-"))
    logs.mkdir(parents=True, exist_ok=True)
    print(f"gpu-test: the logs go to {logs}")
    runs = options.runs or RUNS
    failed = []
    for run in runs:
        print(f"{run.name}: {run.describe()}")
        seconds = min(options.deadline, end - time.monotonic())
        if seconds <= 0:
            print(f"  FAILED: not started, as the budget of {options.budget} s is spent")
        if seconds <= 0 or not perform(run, logs, options.max_size, seconds):
            failed.append(run.name)
    summary = f"gpu-test: {len(runs) - len(failed)} passed, {len(failed)} failed"
    print(f"{summary}: {', '.join(failed)}" if failed else summary)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"gpu-test: {error}")
