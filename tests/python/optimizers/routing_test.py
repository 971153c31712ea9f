"""route: roles, views and refusals."""

from typing import Any

import pytest
import torch
from fixtures import ATTENTION, Conv1D, Model
from torch import nn

from gyre_optim.torch import Attention, route


def by_name(groups: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    pairs = [(name, group) for group in groups for name in group["names"]]
    assert len(dict(pairs)) == len(pairs)
    return {name: {key: group[key] for key in group.keys() - {"params", "names"}} for name, group in pairs}


def test_each_parameter_is_listed_once_and_a_tied_head_goes_to_adam() -> None:
    model = Model(Conv1D)
    groups = route(model, ATTENTION)
    views = by_name(groups)
    assert views.keys() == dict(model.named_parameters()).keys()
    assert groups[0]["role"] == "hidden"
    assert views["lm_head.weight"] == {"role": "head"}
    assert views["blocks.1.mlp.0.weight"] == {"role": "gain"}
    assert views["blocks.1.mlp.1.bias"] == {"role": "bias"}
    assert views["blocks.1.mlp.1.weight"] == {"role": "hidden", "layout": "in_out"}
    assert views["blocks.1.c_attn.weight"] == {
        "role": "hidden",
        "layout": "in_out",
        "projections": 3,
        "heads": 2,
        "attention": {"part": "projection", "width": 16, "head_size": 8, "heads": 4},
    }


def test_knows_pytorchs_layers_and_takes_overrides() -> None:
    layers = {"stem": nn.Conv2d(3, 8, 3), "mix": nn.MultiheadAttention(8, 2), "tied": nn.Linear(8, 5)}
    model = nn.ModuleDict(
        layers | {"table": nn.Embedding(5, 8), "frozen": nn.Linear(8, 8).requires_grad_(False)}
    )
    model["tied"].weight = model["table"].weight
    model.bank = nn.Parameter(torch.zeros(2, 8, 8))
    with pytest.raises(ValueError, match=r"bank, of shape \[2, 8, 8\], has no known role"):
        route(model)
    views = by_name(
        route(model, overrides={"bank": {"role": "hidden", "layout": "experts"}, "*bias": {"lr": 0.5}})
    )
    assert views["bank"] == {"role": "hidden", "layout": "experts"}
    assert views["stem.weight"] == {"role": "hidden", "layout": "convolution"}
    assert views["mix.in_proj_weight"] == {"role": "hidden", "projections": 3, "heads": 2}
    assert views["mix.in_proj_bias"] == {"role": "bias", "lr": 0.5}
    assert views["tied.weight"] == {"role": "embedding"}
    assert "frozen.weight" not in views


def test_a_layers_type_counts_before_a_norm_in_its_name() -> None:
    class NormedLinear(nn.Linear):
        pass

    views = by_name(route(nn.Sequential(NormedLinear(4, 4), nn.LayerNorm((2, 2)))))
    assert [views[name]["role"] for name in ("0.weight", "1.weight", "1.bias")] == ["hidden", "gain", "bias"]


def test_refuses_a_lazy_layer_until_it_has_run() -> None:
    model = nn.Sequential(nn.LazyLinear(3))
    with pytest.raises(ValueError, match=r"0\.weight is lazy"):
        route(model)
    model(torch.zeros(5))
    assert by_name(route(model))["0.weight"] == {"role": "hidden"}


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"qkv": "attn"}, "no module's name ends with attn"),
        ({"qkv": "c_attn", "norm": "ln_2"}, "no module blocks.0.ln_2"),
        ({"qkv": "c_attn", "norm": "c_proj"}, "is no norm"),
        ({"qkv": "c_attn", "heads": 5}, "each of 5 heads"),
        ({"qkv": "c_attn", "q": "c_proj"}, "either qkv, or q and k"),
        ({"qkv": "c_attn", "norm": "ln_1"}, "blocks.1.ln_1.bias is frozen"),
    ],
)
def test_refuses_attention_that_does_not_fit(names: dict[str, Any], words: str) -> None:
    model = Model()
    model.blocks[1].ln_1.bias.requires_grad_(False)
    with pytest.raises(ValueError, match=words):
        route(model, Attention(**{"heads": 2} | names))


def test_refuses_an_override_that_matches_nothing() -> None:
    with pytest.raises(ValueError, match="matches wte"):
        route(Model(), overrides={"wte": {"lr": 1}})
