"""gyre_optim.polar, with NumPy alone."""

import importlib.metadata
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

from gyre_optim import polar


def gaussian(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def with_spectrum(x: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    u, sigma, vt = np.linalg.svd(x.astype(np.float64), full_matrices=False)
    return u * change(sigma)[..., None, :] @ vt


def jordan(sigma: np.ndarray, steps: int = 5) -> np.ndarray:
    sigma = sigma / np.linalg.norm(sigma, axis=-1, keepdims=True)
    for _ in range(steps):
        sigma = 3.4445 * sigma - 4.7750 * sigma**3 + 2.0315 * sigma**5
    return sigma


@pytest.mark.parametrize("shape", [(16, 33), (33, 16), (1, 7), (2, 3, 5, 9)])
def test_each_method_gives_its_spectrum(shape: tuple[int, ...]) -> None:
    x = gaussian(*shape)
    x.flags.writeable = False
    assert np.allclose(polar(x, precision="f32"), with_spectrum(x, jordan), atol=1e-4)
    assert np.allclose(polar(x, precision="bf16"), with_spectrum(x, jordan), atol=0.1)
    assert np.allclose(polar(x, steps=2, precision="f32"), with_spectrum(x, lambda s: jordan(s, 2)), atol=1e-4)
    for method in ("converged", "exact"):
        assert np.allclose(polar(x, method), with_spectrum(x, np.ones_like), atol=1e-4)
    assert np.array_equal(x, gaussian(*shape))


def test_takes_any_strides_dtype_and_scale() -> None:
    x = gaussian(12, 20)
    for view in (x.T, x[::-1, ::2], x.astype(">f4"), x.astype(np.float64), x.tolist()):
        result = polar(view)
        assert np.array_equal(result, polar(np.array(view, np.float32, order="C")))
        assert result.dtype == np.asarray(view).dtype
    assert np.allclose(polar(x * 1e-30, precision="f32"), polar(x, precision="f32"), atol=1e-4)
    assert np.allclose(polar([[0, 2], [3, 0]], "exact"), [[0, 1], [1, 0]], atol=1e-6)
    assert not polar(np.zeros((3, 4))).any()
    assert polar(np.zeros((0, 3, 4))).shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (np.ones(3), {}, "expected matrices"),
        (np.full((2, 2), np.nan), {}, "not finite"),
        (np.eye(2) * 1j, {}, "real numbers"),
        (np.eye(2), {"method": "svd"}, "polar-express"),
        (np.eye(2), {"steps": 0}, "from 1 to 100"),
        (np.eye(2), {"method": "exact", "steps": 3}, "no effect"),
        (np.eye(2), {"precision": "f16"}, "auto, f32 or bf16"),
    ],
)
def test_refuses_with_the_cause(array: np.ndarray, options: dict[str, Any], words: str) -> None:
    with pytest.raises((TypeError, ValueError), match=words):
        polar(array, **options)


def test_threads_may_call_at_once() -> None:
    batch = gaussian(8, 4, 40, 60)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(polar, batch)), polar(batch))


def test_importing_loads_neither_pytorch_nor_the_kernels() -> None:
    code = "import sys, gyre_optim; assert not {'torch', 'gyre_optim._native'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_package_has_the_engines_version() -> None:
    from gyre_optim import _native

    assert importlib.metadata.version("gyre-optim") == _native.version
