"""Says whether PyTorch can use NCCL here. A process of its own, as a bad driver can hang it."""

import sys


def main() -> None:
    try:
        import torch
        import torch.distributed as dist
    except (ImportError, OSError) as error:
        print(f"gpu-test lacks: {sys.executable} cannot import PyTorch: {error}")
        return
    name = f"PyTorch {torch.__version__}"
    if torch.version.cuda is None:
        print(f"gpu-test lacks: {name} was built without CUDA")
    elif not (dist.is_available() and dist.is_nccl_available()):
        print(f"gpu-test lacks: {name} was built without NCCL")
    elif not torch.cuda.is_available():
        print(f"gpu-test lacks: {name} sees no GPU")
    else:
        nccl = ".".join(str(part) for part in torch.cuda.nccl.version())
        print(f"gpu-test found: {name}, NCCL {nccl}, {torch.cuda.get_device_name(0)}")


if __name__ == "__main__":
    main()
