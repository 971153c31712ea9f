"""What PyTorch's users expect of any optimizer."""

import copy
import io
import re
from pathlib import Path
from typing import Any

import pytest
import torch
from fixtures import ATTENTION, Conv1D, Kind, Model, distance, parameters_of, same_bits, take_steps, weights
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from gyre_optim.torch import Dervish, Muon, Tether, route

each_optimizer = pytest.mark.parametrize("kind", [Muon, Dervish, Tether])


def started(kind: Kind, params: list[Any], **arguments: object) -> torch.optim.Optimizer:
    optimizer = kind(params, **arguments)
    if kind is not Muon:
        optimizer.project()
    return optimizer


def everything(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    buffers = [torch.as_tensor(value) for state in optimizer.state.values() for value in state.values()]
    return [tensor.detach().clone() for tensor in parameters_of(optimizer) + buffers]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(Muon, torch.float), (Muon, torch.bfloat16), (Dervish, torch.float), (Tether, torch.float)],
)
def test_resumes_bit_for_bit_from_a_file(kind: Kind, dtype: torch.dtype) -> None:
    model, again = Model(Conv1D).to(dtype), Model(Conv1D).to(dtype)
    optimizer = started(kind, route(model, ATTENTION), lr=0.03)
    model.learn(optimizer, 3)
    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    losses = model.learn(optimizer, 3)

    file.seek(0)
    saved_model, saved_optimizer = torch.load(file, weights_only=True)
    resumed = kind(route(again, ATTENTION))
    again.load_state_dict(saved_model)
    resumed.load_state_dict(saved_optimizer)
    assert again.learn(resumed, 3) == losses
    assert same_bits(again.parameters(), model.parameters())


@each_optimizer
def test_a_copy_steps_alike_on_any_number_of_threads(kind: Kind) -> None:
    optimizer = started(kind, weights((300, 260), (8, 12), (12, 8)))
    take_steps(optimizer, [0])
    twin, threads = copy.deepcopy(optimizer), torch.get_num_threads()
    for each, count in ((optimizer, 1), (twin, 3)):
        torch.set_num_threads(count)
        take_steps(each, [1, 2])
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert same_bits(everything(twin), everything(optimizer))


@each_optimizer
def test_a_scheduler_sets_every_rate(kind: Kind) -> None:
    model = Model()
    optimizer = started(kind, route(model))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: float(step))
    start = [parameter.detach().clone() for parameter in model.parameters()]
    take_steps(optimizer, [0])
    assert max(distance(a + 1, b + 1) for a, b in zip(model.parameters(), start, strict=True)) < 1e-6
    scheduler.step()
    take_steps(optimizer, [1])
    assert min(distance(a + 1, b + 1) for a, b in zip(model.parameters(), start, strict=True)) > 1e-4


def test_a_scheduler_may_cycle_the_momentum() -> None:
    buffers = []
    for kind in (Muon, torch.optim.Muon):
        (weight,) = weights((4, 6))
        optimizer = kind([weight])
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for step in range(4):
            take_steps(optimizer, [step])
            scheduler.step()
        buffers.append(optimizer.state[weight]["momentum_buffer"])
    assert distance(*buffers) < 1e-6


@pytest.mark.parametrize("role", ["hidden", "gain"])
def test_each_parameter_counts_its_own_steps(role: str) -> None:
    early, late = weights((4, 6), (4, 6))
    alone = nn.Parameter(late.detach().clone())
    optimizer = Muon([{"params": early, "role": role}])
    take_steps(optimizer, [0])
    optimizer.add_param_group({"params": late, "role": role})
    optimizer.step()
    assert torch.equal(late, alone) and not optimizer.state[late]
    alone.grad = late.grad = torch.ones(4, 6)
    optimizer.step()
    Muon([{"params": alone, "role": role}]).step()
    assert torch.equal(late, alone)


@each_optimizer
def test_autograd_notices_a_step(kind: Kind) -> None:
    (weight,) = weights((4, 6))
    optimizer = started(kind, [weight])
    loss = weight.square().sum()
    take_steps(optimizer, [0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_optimizer
def test_one_bad_gradient_holds_back_the_whole_step(kind: Kind) -> None:
    model = Model()
    optimizer = started(kind, route(model))
    take_steps(optimizer, [0])
    before = everything(optimizer)
    model.blocks[1].c_proj.bias.grad[3] = torch.inf
    with pytest.raises(FloatingPointError, match=r"blocks\.1\.c_proj\.bias is not finite"):
        optimizer.step()
    assert same_bits(everything(optimizer), before)


@pytest.mark.parametrize(
    ("kind", "group", "words"),
    [
        (Muon, {"lr": -1}, "lr must be at least 0"),
        (Muon, {"momentum": 1}, "below 1"),
        (Muon, {"adjust_lr_fn": "mup"}, "match_rms_adamw"),
        (Muon, {"ns_coefficients": (1, 2)}, "three finite numbers"),
        (Muon, {"eps": 0.1}, "eps must be"),
        (Muon, {"role": "matrix"}, "embedding"),
        (Muon, {"precision": "f16"}, "precision must be"),
        (Muon, {"projections": 3}, "parameter 0 of group 1: .* 4 rows do not split into 3"),
        (Muon, {"layout": "experts"}, "an expert bank is"),
        (Muon, {"params": torch.zeros(4)}, "must be 2D"),
        (Muon, {"params": torch.zeros(4, 4).double()}, "float64"),
        (Dervish, {"floor": 2}, "floor must be at most"),
        (Tether, {"params": torch.zeros(4, 4).bfloat16()}, "autocast"),
        (Tether, {"logit_bound": 0}, "above 0"),
    ],
)
def test_refuses_a_bad_group_and_keeps_the_others(kind: Kind, group: dict[str, Any], words: str) -> None:
    optimizer = kind(weights((4, 6)))
    with pytest.raises(ValueError, match=words):
        optimizer.add_param_group({"params": weights((4, 6))} | group)
    assert len(optimizer.param_groups) == 1


def test_refuses_what_it_cannot_step() -> None:
    (weight,) = weights((4, 6))
    optimizer, other = Muon([weight]), Muon(weights((6, 4)))
    take_steps(other, [0])
    optimizer.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match=r"momentum_buffer of parameter 0 .* \[4, 6\]"):
        take_steps(optimizer, [1])
    weight.grad = weight.grad.to_sparse()
    with pytest.raises(ValueError, match="sparse"):
        optimizer.step()
    with pytest.raises(ValueError, match="not on meta"):
        take_steps(Muon([torch.zeros(2, 2, device="meta")]), [0])


@each_optimizer
def test_a_step_holds_on_to_no_gradient(kind: Kind) -> None:
    (weight,) = weights((4, 6))
    optimizer = started(kind, [weight])
    take_steps(optimizer, [0])
    memory = StorageWeakRef(weight.grad.untyped_storage())
    optimizer.zero_grad()
    assert memory.expired()


def test_the_kernels_share_pytorchs_openmp() -> None:
    assert len(set(re.findall(r"/\S*/lib[gi]?omp\S*", Path("/proc/self/maps").read_text()))) == 1
