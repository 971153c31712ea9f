"""Dervish and Tether: their sets, and who may move weights there."""

import pytest
import torch
from fixtures import ATTENTION, HEADS, WIDTH, Conv1D, Kind, Model, gaussian, same_bits, take_steps, weights
from torch import nn

from gyre_optim.torch import Attention, Dervish, Muon, Tether, route

each_bounded = pytest.mark.parametrize("kind", [Dervish, Tether])


def spectral_norms(matrices: torch.Tensor) -> torch.Tensor:
    return torch.linalg.matrix_norm(matrices.detach().double(), 2)


def longest_outputs(norm: nn.Module, linear: nn.Module, head_size: int) -> torch.Tensor:
    """For each head, over all inputs."""
    shift = getattr(norm, "bias", torch.zeros(1))
    radius = WIDTH**0.5 * norm.weight.abs().max() + shift.norm()
    weight = linear.weight.T if isinstance(linear, Conv1D) else linear.weight
    return spectral_norms(weight.reshape(-1, head_size, WIDTH)) * radius + linear.bias.view(-1, head_size).norm(
        dim=1
    )


@each_bounded
def test_only_project_alters_given_weights(kind: Kind) -> None:
    given = gaussian((8, 12), 0)
    weight = nn.Parameter(given.clone())
    optimizer = kind([weight])
    with pytest.raises(RuntimeError, match=r"call project\(\) first"):
        take_steps(optimizer, [0])
    assert torch.equal(weight, given)
    change = optimizer.project()
    assert change == pytest.approx(((weight - given).norm() / given.norm()).item(), rel=1e-4)
    assert spectral_norms(weight) == pytest.approx(optimizer.defaults["cap"], rel=1e-5)
    take_steps(optimizer, [0])
    take_steps(kind([weight]), [1])  # Weights that are inside need no leave.


def test_dervish_does_not_undo_a_write_to_its_weights() -> None:
    (weight,) = weights((8, 12))
    optimizer = Dervish([weight])
    optimizer.project()
    take_steps(optimizer, [0])
    with torch.no_grad():
        weight[0] += 1
    written = weight.detach().clone()
    with pytest.raises(RuntimeError, match="project"):
        take_steps(optimizer, [1])
    assert torch.equal(weight, written)


@each_bounded
def test_every_head_stays_inside_the_cap_at_any_rate(kind: Kind) -> None:
    (weight,) = weights((10, 24))
    optimizer = kind([{"params": weight, "layout": "in_out", "projections": 3, "heads": 2}], lr=5, cap=0.25)
    optimizer.project()
    for step in range(4):
        take_steps(optimizer, [step])
        norms = spectral_norms(weight.T.reshape(6, 4, 10))
        assert norms.max() <= 0.25 * 1.001 and norms.min() > 0.15


@pytest.mark.parametrize("linear", [nn.Linear, Conv1D])
def test_tether_keeps_its_logit_bound(linear: type[nn.Module]) -> None:
    model = Model(linear)
    optimizer = Tether(route(model, ATTENTION), lr=1, adam_lr=0.5, logit_bound=2)
    assert optimizer.logit_bound == 2
    optimizer.project()
    for _ in range(6):
        model.learn(optimizer, 1)
        for block in model.blocks:
            q, k, _ = longest_outputs(block.ln_1, block.c_attn, WIDTH // HEADS).view(3, HEADS)
            assert 1 < (q * k).max() / (WIDTH // HEADS) ** 0.5 <= 2
            assert block.peak <= 2
    assert model.blocks[0].mlp[0].weight.abs().max() > 1.2, "the other norms are free"


def test_tether_bounds_separate_projections_with_fewer_keys() -> None:
    sizes = {"q": 32, "k": 8, "v": 8}
    block = nn.ModuleDict(
        {"norm": nn.RMSNorm(WIDTH)} | {name: nn.Linear(WIDTH, size) for name, size in sizes.items()}
    )
    groups = route(block, Attention(norm="norm", q="q", k="k", v="v", heads=8))
    optimizer = Tether(groups, lr=1, adam_lr=0.5, logit_bound=3)
    optimizer.project()
    take_steps(optimizer, range(4))
    q, k, v = (longest_outputs(block["norm"], block[name], 4).max() for name in sizes)
    assert 2 < q * k / 2 <= 3 < v


def test_tether_claims_no_bound_without_the_norms() -> None:
    model = Model()
    gain = model.blocks[0].ln_1.weight
    gain.data.fill_(5)
    optimizer = Tether(route(model, Attention(qkv="c_attn", heads=HEADS)))
    optimizer.project()
    assert optimizer.logit_bound is None
    assert same_bits([gain], [torch.full_like(gain, 5)])


@pytest.mark.parametrize("kind", [Muon, Dervish, Tether])
def test_a_model_learns_alike_whichever_way_its_matrices_lie(kind: Kind) -> None:
    losses = []
    for linear in (nn.Linear, Conv1D):
        model = Model(linear)
        optimizer = kind(route(model, ATTENTION), lr=0.02, adam_lr=0.01, precision="f32")
        if kind is not Muon:
            optimizer.project()
        losses.append(model.learn(optimizer, 8))
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
    assert losses[0][-1] < 0.8 * losses[0][0]
