"""Where training runs: the device, and the other processes if torchrun started several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed

from edge_agent.errors import UserError


def pick_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= (count := torch.cuda.device_count()):
        raise UserError(
            f"PyTorch {torch.__version__} sees {count} GPUs and needs {index + 1}; see docs/gpu.md, or use --device cpu"
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def from_first_process(value: Any) -> Any:
    """Makes all processes agree, where they share no disk or might round differently."""
    box = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(box)
    return box[0]


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Joins torchrun's other processes, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        distributed.init_process_group("nccl" if pick_device(device).type == "cuda" else "gloo")
    try:
        yield
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
