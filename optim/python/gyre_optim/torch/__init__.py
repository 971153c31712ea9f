"""Muon, Dervish and Tether as PyTorch optimizers, and `route`, which makes a model's parameter groups."""

import torch  # noqa: F401 - before the kernels, which then share its OpenMP runtime

from gyre_optim.torch._optimizers import Dervish, Muon, Tether
from gyre_optim.torch._routing import Attention, route

__all__ = ["Attention", "Dervish", "Muon", "Tether", "route"]
