"""PyTorch's tensors and devices, as the kernels take them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gyre_optim import _native


def dense_f32(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if it is that already, and otherwise a copy."""
    if tensor.layout != torch.strided:
        raise ValueError(f"Gyre takes no sparse tensors, got {tensor.layout}")
    dense = tensor.float().resolve_neg().contiguous()
    # Weights that are mapped from a safetensors file, as GPT-2's are, may start at any byte.
    return dense if dense.data_ptr() % dense.itemsize == 0 else dense.clone()


@contextmanager
def place_of(device: torch.device) -> Iterator[_native.Place]:
    """PyTorch's threads, and on a GPU its current stream."""
    if device.type == "cpu":
        yield _native.Place(torch.get_num_threads())
    elif device.type == "cuda":
        with torch.cuda.device(device):
            yield _native.Place(torch.get_num_threads(), device.index, torch.cuda.current_stream().cuda_stream)
    else:
        raise ValueError(f"Gyre computes on cpu and cuda, not on {device}")
