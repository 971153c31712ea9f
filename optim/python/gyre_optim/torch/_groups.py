"""What a parameter group says of its parameters: their role, their view, and their part in attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from gyre_optim import _native

Group = dict[str, Any]

VIEW_DEFAULTS = {"role": "hidden", "layout": "out_in", "projections": 1, "heads": 1, "attention": None}
LAYOUTS = ("out_in", "in_out", "convolution", "experts")
ROLE_OF_PART = {"gain": "gain", "shift": "bias", "projection": "hidden", "bias": "bias"}


@dataclass
class Member:
    """A parameter in its group."""

    parameter: torch.Tensor
    name: str
    group: Group

    @property
    def is_hidden(self) -> bool:
        return self.group["role"] == "hidden"

    def logit_factor(self) -> _native.LogitFactor:
        part = self.group["attention"] or {"part": "none", "width": 1, "head_size": 1, "heads": 1}
        return _native.LogitFactor(_native.Kind[part["part"]], part["width"], part["head_size"], part["heads"])

    def check_view(self) -> None:
        shape, layout = list(self.parameter.shape), self.group["layout"]
        if not self.is_hidden:
            return
        if layout in ("out_in", "in_out") and len(shape) != 2:
            raise ValueError(
                f"a hidden matrix must be 2D, got shape {shape}; give its group another role or layout, "
                "as route(model) does"
            )
        blocks = self.group["projections"] * self.group["heads"]
        _native.check_view(layout, shape[::-1] if layout == "in_out" else shape, blocks)


def members_of(group: Group, position: int) -> Iterator[Member]:
    names = group.get("names") or group.get("param_names")
    for index, parameter in enumerate(group["params"]):
        yield Member(parameter, names[index] if names else f"parameter {index} of group {position}", group)


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")


def check_view_options(group: Group) -> None:
    require_choice("role", group["role"], tuple(_native.Role.__members__))
    require_choice("layout", group["layout"], LAYOUTS)
    for name in ("projections", "heads"):
        if not isinstance(group[name], int) or group[name] < 1:
            raise ValueError(f"{name} must be a whole number from 1, got {group[name]!r}")
    if "names" in group and len(group["names"]) != len(group["params"]):
        raise ValueError(f"a group has {len(group['names'])} names for {len(group['params'])} parameters")
    if attention := group["attention"]:
        part = attention["part"]
        require_choice("an attention part", part, tuple(ROLE_OF_PART))
        if group["role"] != ROLE_OF_PART[part]:
            raise ValueError(f"attention's {part} needs the role {ROLE_OF_PART[part]}, got {group['role']}")
