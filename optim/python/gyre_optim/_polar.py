"""The polar factor of NumPy's and PyTorch's arrays."""

import sys
from typing import Any

import numpy as np

# A tensor of PyTorch's, which need not be installed, or whatever NumPy makes an array of.
Array = Any


def polar(array: Array, method: str = "jordan", *, steps: int | None = None, precision: str = "auto") -> Array:
    """Orthogonalises each matrix of an array: the last two axes are the matrix, and the others a batch.

    A PyTorch tensor gives one on its device, and anything else a NumPy array. The result keeps a float dtype,
    but is computed in f32.

    method: Muon's "jordan", which leaves singular values from about 0.5 to 1.2; "polar-express", "anvil" or
        "cubic"; "converged", which reaches 1; or "exact", by the SVD.
    steps: of Newton-Schulz, in place of the method's own number.
    precision: of the products, "f32" or "bf16". "auto" is bf16 where the hardware multiplies it.
    """
    from gyre_optim import _native

    schedules = _native.schedules.split("|")
    if method not in [*schedules, "exact"]:
        raise ValueError(f"method must be one of {', '.join(schedules)} or exact, got {method!r}")
    if method == "exact" and steps is not None:
        raise ValueError("steps would have no effect with the exact method")
    if method == "converged" and precision == "auto":
        precision = "f32"
    how = (None if method == "exact" else schedules.index(method), steps, precision)

    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        from gyre_optim.torch._tensors import dense_f32, place_of

        if array.is_complex():
            raise TypeError(f"polar: expected real numbers, got {array.dtype}")
        tensor = dense_f32(array.detach())
        factor = torch.empty_like(tensor)
        with place_of(tensor.device) as place:
            _native.polar(factor, tensor, *how, place)
        return factor.to(array.dtype) if array.is_floating_point() else factor

    given = np.asarray(array)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"polar: expected real numbers, got {given.dtype}")
    result = np.empty(given.shape, np.float32)
    _native.polar(result, np.require(given, np.float32, "CA"), *how, _native.Place())
    return result.astype(given.dtype, copy=False) if given.dtype.kind == "f" else result
