"""Installed as `torch`, this runs the GPU test over lists and files. FAULT names a misbehaviour."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path
from time import sleep
from types import SimpleNamespace
from typing import Callable

FAULT = os.environ.get("FAULT", "")
# The prefixes of the variables that are logged for the tests to read.
SHOWN = ("NCCL", "WEFT")


class Tensor:
    def __init__(self, values: list[int]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> int:
        return self.values[index]

    def __add__(self, other: Tensor | int) -> Tensor:
        addends = other.values if isinstance(other, Tensor) else [other] * len(self)
        return Tensor([a + b for a, b in zip(self.values, addends)])

    def __mul__(self, factor: int) -> Tensor:
        return Tensor([value * factor for value in self.values])

    def __mod__(self, modulus: int) -> Tensor:
        return Tensor([value % modulus for value in self.values])

    def __ne__(self, other: Tensor) -> Tensor:  # type: ignore[override]
        return Tensor([a != b for a, b in zip(self.values, other.values)])

    def nonzero(self) -> Tensor:
        return Tensor([index for index, value in enumerate(self.values) if value])

    def to(self, _dtype: object) -> Tensor:
        return self


class Store:
    def __init__(self, path: str, _ranks: int) -> None:
        self.path = path

    def set(self, key: str, value: str) -> None:
        draft = Path(f"{self.path}-{key}.draft")
        draft.write_text(value)
        draft.rename(f"{self.path}-{key}")

    def wait(self, keys: list[str]) -> str:
        file = Path(f"{self.path}-{keys[0]}")
        while not file.exists():
            sleep(0.001)
        return file.read_text()


def nothing(*_arguments: object) -> None:
    pass


def hang() -> None:
    print(f"hanging as process {os.getpid()}")
    sleep(60)


def abort() -> None:
    if FAULT == "hung abort":
        hang()
    print("aborted")


def log_as_nccl() -> None:
    # As NCCL would, so that the runner's search path is tested too.
    ctypes.CDLL(f"libnccl-net-{os.environ['NCCL_NET_PLUGIN']}.so")
    protocol = "rdma" if FAULT == "other protocol" else os.environ.get("WEFT_PROTOCOL", "rdma")
    library, provider = os.environ["WEFT_LIBFABRIC"], os.environ["FI_PROVIDER"]
    direct = "on" if FAULT == "unused GPUDirect" else "off"
    choice = f"provider {provider}, protocol {protocol}, GPUDirect {direct}, safe for LL,Simple"
    print(f"NCCL INFO NET/Weft : using ({library}), {choice}")
    routes = {"sockets": ["Socket"], "some sockets": ["Weft", "Socket"]}.get(FAULT, ["Weft"])
    for route in routes:
        print(f"NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/{route}/0")


class Distributed:
    FileStore = Store
    isend = irecv = destroy_process_group = staticmethod(nothing)

    def __init__(self) -> None:
        calls: dict[str, Callable[[], None]] = {os.environ.get("ABORT_CALL", ""): abort}
        backend = SimpleNamespace(**calls)
        self.group = SimpleNamespace(WORLD=SimpleNamespace(_get_backend=lambda _: backend))
        self.distributed_c10d = SimpleNamespace()
        if "ABORT_CALL" not in os.environ:
            self.distributed_c10d._abort_process_group = abort
        self.is_available = self.is_nccl_available = lambda: True
        self.P2POp = lambda _call, tensor, _peer: tensor

    def init_process_group(self, _name: str, store: Store, rank: int, world_size: int) -> None:
        self.store, self.rank, self.serial = store, rank, 0
        log_as_nccl()

    def exchange(self, operation: str, mine: Tensor) -> Tensor:
        self.serial += 1
        faulty = self.rank == 1 and len(mine) > 1
        if faulty and FAULT == "hang":
            hang()
        if faulty and FAULT == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if FAULT == "early exit":
            sys.exit(0)
        self.store.set(f"{self.serial}-{self.rank}", json.dumps(mine.values))
        theirs = Tensor(json.loads(self.store.wait([f"{self.serial}-{1 - self.rank}"])))
        if faulty and f"wrong {operation}" == FAULT:
            theirs.values[-1] ^= 1
        return theirs

    def all_reduce(self, data: Tensor, async_op: bool = False) -> SimpleNamespace:
        if not async_op:
            data.values = (data + self.exchange("all-reduce", data)).values
        return SimpleNamespace(is_completed=lambda: FAULT == "nothing outstanding")

    def all_gather(self, parts: list[Tensor], mine: Tensor) -> None:
        parts[self.rank].values = mine.values
        parts[1 - self.rank].values = self.exchange("all-gather", mine).values

    def batch_isend_irecv(self, both: list[Tensor]) -> list[SimpleNamespace]:
        both[1].values = self.exchange("send/recv", both[0]).values
        return [SimpleNamespace(wait=nothing)]


def arange(count: int, **_options: object) -> Tensor:
    return Tensor(list(range(count)))


def full(shape: tuple[int], value: int, **_options: object) -> Tensor:
    return Tensor([value] * shape[0])


def equal(a: Tensor, b: Tensor) -> bool:
    return a.values == b.values


if FAULT == "no torch":
    raise ModuleNotFoundError("No module named 'torch'")

# There is no proxy thread for a rank to wait for.
time.sleep = nothing

__version__ = "0.0"
int32 = int64 = int
device = nothing
version = SimpleNamespace(cuda="0.0")
cuda = SimpleNamespace(
    is_available=lambda: FAULT != "no gpu",
    get_device_name=lambda _: "a fake GPU",
    nccl=SimpleNamespace(version=lambda: (0, 0, 0)),
    set_device=nothing,
    synchronize=nothing,
)
print("\n".join(f"{name}={value}" for name, value in os.environ.items() if name[:4] in SHOWN))
distributed = Distributed()
sys.modules["torch.distributed"] = distributed  # type: ignore[assignment]
