"""Muon beside torch.optim.Muon, and its views."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from fixtures import Kind, distance, gaussian, same_bits, take_steps, weights
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from gyre_optim import polar
from gyre_optim.torch import Muon

SHAPES = ((48, 16), (16, 48), (33, 33), (1, 9))
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
ARGUMENTS = [
    {},
    {"lr": 0.02, "weight_decay": 2.0, "momentum": 0.5, "nesterov": False},
    {"lr": torch.tensor(0.02), "adjust_lr_fn": "match_rms_adamw"},
    {"adjust_lr_fn": "spectral_unclamped", "ns_coefficients": (1.875, -1.25, 0.375), "ns_steps": 3},
]


class WithoutBf16(TorchDispatchMode):
    """Turns each cast to bf16 into one to f32, which makes PyTorch's Muon an oracle."""

    def __torch_dispatch__(
        self, op: Callable[..., object], _: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        return op(*args, **{key: torch.float32 if x is torch.bfloat16 else x for key, x in kwargs.items()})


def moves(kind: Kind, device: str = "cpu", **arguments: object) -> list[torch.Tensor]:
    start = [weight.detach().to(device) for weight in weights(*SHAPES)]
    moved = [nn.Parameter(weight.clone()) for weight in start]
    take_steps(kind(moved, **arguments), range(4))
    return [after.detach() - before for after, before in zip(moved, start, strict=True)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_takes_pytorchs_steps(arguments: dict[str, Any], device: str) -> None:
    ours, theirs = moves(Muon, device, **arguments), moves(torch.optim.Muon, device, **arguments)
    assert max(map(distance, ours, theirs)) < 0.05
    with WithoutBf16():
        theirs = moves(torch.optim.Muon, device, **arguments)
    ours = moves(Muon, device, precision="f32", **arguments)
    assert max(map(distance, ours, theirs)) < 1e-4


@pytest.mark.parametrize(("first", "second"), [(Muon, torch.optim.Muon), (torch.optim.Muon, Muon)])
def test_trades_state_with_pytorchs(first: Kind, second: Kind) -> None:
    before, after = first(weights(*SHAPES), momentum=0.9), second(weights(*SHAPES))
    take_steps(before, range(2))
    after.load_state_dict(torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, before.state_dict()))
    for optimizer in (before, after):
        take_steps(optimizer, [2])
    buffers = [[state["momentum_buffer"] for state in each.state.values()] for each in (before, after)]
    assert max(map(distance, *buffers)) < 1e-6


def test_other_roles_take_adamws_steps() -> None:
    ours, theirs = weights((5, 7), (7,), ()), weights((5, 7), (7,), ())
    groups = [{"role": "embedding"}, {"role": "gain", "lr": 0.1}, {"role": "bias", "weight_decay": 0.5}]
    adam_groups = [{}, {"lr": 0.1, "weight_decay": 0}, {"weight_decay": 0.5}]
    for group, parameter in zip(groups + adam_groups, ours + theirs, strict=True):
        group["params"] = [parameter]
    take_steps(Muon(groups, lr=9, adam_lr=0.01), range(3))
    take_steps(torch.optim.AdamW(adam_groups, lr=0.01, betas=(0.9, 0.95), weight_decay=0.1), range(3))
    assert max(map(distance, ours, theirs)) < 1e-5


@pytest.mark.parametrize("rule", [None, "spectral_unclamped"])
@pytest.mark.parametrize(
    ("shape", "view", "matrices"),
    [
        ((24, 6), {"projections": 3}, (3, 8, 6)),
        ((24, 6), {"projections": 3, "heads": 2, "per_head": True}, (6, 4, 6)),
        ((24, 6), {"projections": 3, "split_qkv": False}, (1, 24, 6)),
        ((8, 4, 3, 3), {"layout": "convolution"}, (1, 8, 36)),
        ((3, 8, 4), {"layout": "experts"}, (3, 8, 4)),
        ((5, 24), {"layout": "in_out"}, (1, 24, 5)),
        ((5, 24), {"layout": "in_out", "projections": 3}, (3, 8, 5)),
        ((5, 24), {"layout": "in_out", "projections": 3, "split_qkv": False}, (1, 24, 5)),
    ],
)
def test_a_view_steps_as_its_matrices_do(
    shape: tuple[int, ...], view: dict[str, Any], matrices: tuple[int, ...], rule: str | None
) -> None:
    def read(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.T if view.get("layout") == "in_out" else tensor).reshape(matrices)

    whole, parts = nn.Parameter(torch.zeros(shape)), [nn.Parameter(x) for x in torch.zeros(matrices)]
    whole.grad = gaussian(shape, 1)
    for part, gradient in zip(parts, read(whole.grad), strict=True):
        part.grad = gradient.clone()
    Muon([{"params": whole, **view}, {"params": parts}], adjust_lr_fn=rule, precision="f32").step()
    assert distance(read(whole), torch.stack(parts)) < 1e-4


def test_takes_any_strides_or_alignment_and_leaves_them() -> None:
    (dense,) = weights((6, 10))
    wide = torch.ones(6, 20)
    wide[:, ::2] = dense.detach()
    flat = torch.cat([torch.ones(1), dense.detach().flatten()])
    others = [nn.Parameter(x) for x in (dense.detach().T.contiguous().T, wide[:, ::2], flat[1:].view(6, 10))]
    unaligned = torch.frombuffer(bytearray(241), dtype=torch.float32, offset=1).view(6, 10)
    others.append(nn.Parameter(unaligned.copy_(dense.detach())))
    strides = [other.stride() for other in others]
    for parameter in (dense, *others):
        parameter.grad = gaussian((10, 6), 1).T
        Muon([parameter]).step()
    assert same_bits(others, [dense] * 4)
    assert [other.stride() for other in others] == strides
    assert wide[:, 1::2].eq(1).all() and flat[0] == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_weight_steps_in_f32_and_is_rounded_once(dtype: torch.dtype) -> None:
    narrow = nn.Parameter(gaussian((6, 10), 0).to(dtype))
    narrow.grad = gaussian((6, 10), 1).to(dtype)
    wide = nn.Parameter(narrow.detach().float())
    wide.grad = narrow.grad.float()
    Muon([narrow, wide], lr=0.5).step()
    assert torch.equal(narrow, wide.to(dtype))


@pytest.mark.parametrize("layout", ["out_in", "in_out"])
def test_a_step_allocates_no_tensor_and_leaves_the_gradient(layout: str) -> None:
    (weight,) = weights((6, 10))
    optimizer = Muon([{"params": weight, "layout": layout}], nesterov=False)
    take_steps(optimizer, [0])
    gradient = weight.grad.clone()
    with torch.profiler.profile(profile_memory=True) as profile:
        optimizer.step()
    assert all(event.cpu_memory_usage <= 8 for event in profile.events())
    assert torch.equal(weight.grad, gradient)


@pytest.mark.parametrize("device", DEVICES)
def test_polar_gives_a_tensor_for_a_tensor(device: str) -> None:
    x = gaussian((3, 9, 5), 1).to(device, torch.bfloat16).requires_grad_().mT
    result = polar(x, "exact")
    assert (result.dtype, result.device, result.requires_grad) == (x.dtype, x.device, False)
    u, _, vt = torch.linalg.svd(x.detach().float(), full_matrices=False)
    assert distance(result, u @ vt) < 2**-8
