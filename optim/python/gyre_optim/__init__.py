"""Gyre's optimizers and kernels, over the caller's own arrays. PyTorch's optimizers are in gyre_optim.torch."""

# The kernels are loaded on first use. By then PyTorch, if it is wanted, has loaded its OpenMP runtime and its
# C++ library, and they take those in place of a second pair.

from gyre_optim._polar import polar

__all__ = ["polar"]
