"""One of two ranks on the first GPU: checked collectives, a clean close, then an abort.

runner.py starts it, and reads the lines that `report` prints.
"""

from __future__ import annotations

import argparse
import faulthandler
import os
import signal
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 2
ROUNDS = 3
ELEMENT_BYTES = 4
# Odd, so that the last chunk and the last LL line are partly filled.
COUNTS = (1, 3, 257, 4099, 65537, (1 << 20) + 1, (8 << 20) - 3)
# A prime below 2^30, so that no two indices share a value and the ranks' sum fits an int32.
MODULUS = (1 << 30) - 35
# No pattern holds it, so an element that was never written shows.
UNWRITTEN = -1
# Long enough for NCCL's proxy thread to post the transfer to Weft.
POSTING_SECONDS = 0.5
# Below WEFT_PEER_TIMEOUT's default, so that an abort which waits for the peer fails.
ABORT_SECONDS = 15


class CheckError(Exception):
    """NCCL or Weft did not do what it should."""


def report(kind: str, text: str) -> None:
    # One write, so that NCCL's threads cannot split the line.
    os.write(1, f"gpu-test {kind}: {text}\n".encode())


def gpu() -> torch.device:
    return torch.device("cuda", 0)


def pattern(count: int, rank: int, serial: int) -> torch.Tensor:
    """What `rank` contributes to the operation numbered `serial`."""
    index = torch.arange(count, dtype=torch.int64, device=gpu())
    offset = (serial * RANKS + rank + 1) * 413_158_511
    return ((index * 663_608_941 + offset) % MODULUS).to(torch.int32)


def unwritten(count: int) -> torch.Tensor:
    return torch.full((count,), UNWRITTEN, dtype=torch.int32, device=gpu())


def expect_equal(got: torch.Tensor, wanted: torch.Tensor) -> None:
    if torch.equal(got, wanted):
        return
    wrong = (got != wanted).nonzero()
    first = int(wrong[0])
    raise CheckError(
        f"wrong data in {len(wrong)} of {len(wanted)} elements; "
        f"element {first} is {int(got[first])}, not {int(wanted[first])}"
    )


def all_reduce(count: int, rank: int, serial: int) -> None:
    data = pattern(count, rank, serial)
    dist.all_reduce(data)
    expect_equal(data, pattern(count, 0, serial) + pattern(count, 1, serial))


def all_gather(count: int, rank: int, serial: int) -> None:
    parts = [unwritten(count) for _ in range(RANKS)]
    dist.all_gather(parts, pattern(count, rank, serial))
    for source, part in enumerate(parts):
        expect_equal(part, pattern(count, source, serial))


def send_recv(count: int, rank: int, serial: int) -> None:
    peer = 1 - rank
    received = unwritten(count)
    # Batched, as two sends that each came before their rank's receive would deadlock.
    both = [
        dist.P2POp(dist.isend, pattern(count, rank, serial), peer),
        dist.P2POp(dist.irecv, received, peer),
    ]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    expect_equal(received, pattern(count, peer, serial))


def join(rank: int, meeting_file: Path) -> dist.Store:
    report("step", "init")
    store = dist.FileStore(str(meeting_file), RANKS)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=RANKS)
    return store


def check_operations(rank: int, counts: list[int]) -> int:
    """Returns how many operations were checked."""
    operations = {"all-reduce": all_reduce, "all-gather": all_gather, "send/recv": send_recv}
    serial = 0
    for round_number in range(1, ROUNDS + 1):
        for count in counts:
            for name, operation in operations.items():
                report("step", f"{name} of {count * ELEMENT_BYTES} bytes, round {round_number}")
                operation(count, rank, serial)
                serial += 1
    return serial


def abort_communicator() -> None:
    if hasattr(dist.distributed_c10d, "_abort_process_group"):
        dist.distributed_c10d._abort_process_group()
        return
    backend = dist.group.WORLD._get_backend(gpu())
    # Before the call above existed, `_shutdown` was an abort too.
    for name in ("_abort", "_shutdown"):
        if hasattr(backend, name):
            getattr(backend, name)()
            return
    raise CheckError(f"PyTorch {torch.__version__} cannot abort a communicator; use a newer one")


def timed_abort() -> float:
    report("step", f"abort, which may take {ABORT_SECONDS} s")
    # Its timer thread needs no interpreter lock, which a stuck call may hold.
    faulthandler.dump_traceback_later(ABORT_SECONDS, exit=True)
    start = time.monotonic()
    abort_communicator()
    torch.cuda.synchronize()
    faulthandler.cancel_dump_traceback_later()
    return time.monotonic() - start


def check_abort(rank: int, store: dist.Store, count: int, serial: int) -> float:
    """Rank 0 aborts an all-reduce that rank 1 never joins. Returns this rank's time to abort."""
    # NCCL connects on first use, and would wait for the peer there rather than in the transfer.
    report("step", "all-reduce on a second communicator")
    all_reduce(count, rank, serial)
    if rank == 1:
        report("step", "wait for rank 0 to abort")
        store.wait(["aborted"])
        return timed_abort()

    report("step", "all-reduce that rank 1 never joins")
    data = pattern(count, rank, serial + 1)
    work = dist.all_reduce(data, async_op=True)
    time.sleep(POSTING_SECONDS)
    if work.is_completed():
        raise CheckError("it ended, so there was no transfer to abort")
    seconds = timed_abort()
    store.set("aborted", "yes")
    return seconds


def run(rank: int, folder: Path, max_bytes: int) -> None:
    counts = [count for count in COUNTS if count * ELEMENT_BYTES <= max_bytes]
    torch.cuda.set_device(gpu())
    join(rank, folder / "checks")
    checked = check_operations(rank, counts)
    report("step", "close")
    dist.destroy_process_group()

    seconds = check_abort(rank, join(rank, folder / "abort"), counts[-1], checked)
    largest = counts[-1] * ELEMENT_BYTES
    report("passed", f"{checked} exact operations of up to {largest} bytes; abort {seconds:.2f} s")
    report("step", "exit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("folder", type=Path, help="where the ranks meet")
    parser.add_argument("max_bytes", type=int)
    parser.add_argument("lifetime", type=int, help="in seconds, in case the runner is killed")
    options = parser.parse_args()
    signal.alarm(options.lifetime)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    try:
        run(options.rank, options.folder, options.max_bytes)
    except Exception as error:
        traceback.print_exc()
        report("error", str(error) if isinstance(error, CheckError) else repr(error))
        # An ordinary exit could wait for the peer in NCCL's teardown.
        os._exit(1)


if __name__ == "__main__":
    main()
