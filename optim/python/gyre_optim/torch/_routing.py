"""A model's parameter groups: which parameters are hidden matrices, and how to read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import nn

from gyre_optim.torch._groups import Group

HEAD_NAMES = ("classifier", "fc", "head", "lm_head", "output", "score")
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True, kw_only=True)
class Attention:
    """The modules of each attention block, by their names within the block, such as "attn.c_attn".

    heads: how many heads q has. Those of k and v have the same size, and may be fewer.
    qkv: one projection, whose outputs are all of q, then k, then v, each head by head. Or else q, k and v.
    norm: the LayerNorm or RMSNorm whose output is their input. Tether's logit bound needs it.
    """

    heads: int
    qkv: str | None = None
    q: str | None = None
    k: str | None = None
    v: str | None = None
    norm: str | None = None

    def __post_init__(self) -> None:
        if any((self.q, self.k, self.v)) if self.qkv else not (self.q and self.k):
            raise ValueError("Attention needs either qkv, or q and k")
        if self.heads < 1:
            raise ValueError(f"heads must be at least 1, got {self.heads}")


def is_conv1d(module: nn.Module) -> bool:
    """Hugging Face's linear layer in GPT-2, whose weight lies in x out."""
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__)


def view_in(module: nn.Module, leaf: str, parameter: torch.Tensor) -> Group:
    """Empty if the module's type does not tell."""
    gain_or_bias = {"role": "bias" if "bias" in leaf else "gain"}
    if parameter.ndim < 2 or leaf.startswith("bias"):
        return gain_or_bias
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return {"role": "embedding"}
    if isinstance(module, nn.MultiheadAttention):
        return {
            "role": "hidden",
            "projections": 3 if leaf == "in_proj_weight" else 1,
            "heads": module.num_heads,
        }
    if isinstance(module, CONVOLUTIONS):
        return {"role": "hidden", "layout": "convolution"}
    if is_conv1d(module):
        return {"role": "hidden", "layout": "in_out"}
    if isinstance(module, nn.Linear):
        return {"role": "hidden"}
    return gain_or_bias if "Norm" in type(module).__name__ else {}


class Views:
    """The options of each parameter. One that modules share is there once, and goes to Adam if any says so."""

    def __init__(self, model: nn.Module) -> None:
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self.of: dict[torch.Tensor, Group] = {}
        output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
        for path, module in self.modules.items():
            parts = path.split(".")
            is_head = module is output or (parts[-1] in HEAD_NAMES and not any(map(str.isdigit, parts)))
            for leaf, parameter in module.named_parameters(recurse=False):
                view = view_in(module, leaf, parameter)
                if is_head and view.get("role") == "hidden":
                    view = {"role": "head"}
                if self.of.get(parameter, {}).get("role", "hidden") == "hidden":
                    self.of[parameter] = view or self.of.get(parameter, {})

    def add_attention(self, attention: Attention) -> None:
        first = attention.qkv or str(attention.q)
        blocks = [path.removesuffix(first) for path in self.modules if f".{path}".endswith(f".{first}")]
        if not blocks:
            raise ValueError(f"no module's name ends with {first}")
        for block in blocks:
            self._add_block(block, attention)

    def _module(self, path: str) -> nn.Module:
        if not isinstance(getattr(self.modules.get(path), "weight", None), nn.Parameter):
            raise ValueError(f"the model has no module {path} with a weight")
        return self.modules[path]

    def _out_and_in(self, path: str) -> tuple[int, int]:
        module = self._module(path)
        if module.weight.ndim != 2:
            raise ValueError(f"{path} is no projection: its weight has shape {list(module.weight.shape)}")
        rows, cols = module.weight.shape
        return (cols, rows) if is_conv1d(module) else (rows, cols)

    def _add_block(self, block: str, attention: Attention) -> None:
        projections = 3 if attention.qkv else 1
        first = block + (attention.qkv or str(attention.q))
        rows, width = self._out_and_in(first)
        if rows % (projections * attention.heads) != 0 or (attention.qkv and rows != 3 * width):
            what = "q, k and v as wide as its input, each of" if attention.qkv else "q of"
            raise ValueError(f"the {rows} outputs of {first} are not {what} {attention.heads} heads")
        head_size = rows // (projections * attention.heads)

        def add_factor(path: str, leaf: str, part: str, heads: int = 1) -> None:
            parameter = getattr(self._module(path), leaf, None)
            if parameter is None or not attention.norm:
                return
            if not parameter.requires_grad:
                raise ValueError(f"{path}.{leaf} is frozen, so no bound can be kept; leave out the norm")
            self.of[parameter]["attention"] = {
                "part": part,
                "width": width,
                "head_size": head_size,
                "heads": heads,
            }

        for name in filter(None, (attention.qkv, attention.q, attention.k, attention.v)):
            heads, rest = divmod(self._out_and_in(block + name)[0], projections * head_size)
            if rest != 0:
                raise ValueError(f"the outputs of {block + name} are no heads of size {head_size}")
            self.of[self._module(block + name).weight] |= {
                "role": "hidden",
                "projections": projections,
                "heads": heads,
            }
            if name != attention.v:
                for leaf, part in (("weight", "projection"), ("bias", "bias")):
                    add_factor(block + name, leaf, part, 2 * heads if attention.qkv else heads)
        if attention.norm:
            if self._module(block + attention.norm).weight.shape != (width,):
                raise ValueError(f"{block + attention.norm} is no norm of the {width} inputs of {first}")
            add_factor(block + attention.norm, "weight", "gain")
            add_factor(block + attention.norm, "bias", "shift")


def route(
    model: nn.Module, attention: Attention | None = None, overrides: Mapping[str, Group] | None = None
) -> list[Group]:
    """The groups for Muon, Dervish or Tether, with the hidden matrices first. Frozen parameters are left out.

    The weights of linear and convolutional layers are hidden matrices. Embeddings, output heads, gains and
    biases go to Adam. Any other parameter needs a role from `overrides`, which gives group options to the
    parameters whose names match a pattern: {"*.pos_embed": {"role": "embedding", "lr": 1e-4}}.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"route takes the model, whose modules tell the roles, got {type(model).__name__}")
    aliases = dict(model.named_parameters(remove_duplicate=False))
    for name, parameter in aliases.items():
        if isinstance(parameter, nn.UninitializedParameter):
            raise ValueError(f"{name} is lazy and has no shape yet; run the model once first")
    views = Views(model)
    if attention:
        views.add_attention(attention)
    for pattern, options in (overrides or {}).items():
        matches = [parameter for name, parameter in aliases.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"no parameter's name matches {pattern}")
        for parameter in matches:
            views.of[parameter] |= options

    groups: list[tuple[Group, dict[str, torch.Tensor]]] = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        view = views.of[parameter]
        if "role" not in view:
            raise ValueError(
                f"{name}, of shape {list(parameter.shape)}, has no known role; give it one, as in "
                f"overrides={{{name!r}: {{'role': 'embedding'}}}}"
            )
        named = next((named for known, named in groups if known == view), None)
        if named is None:
            groups.append((view, named := {}))
        named[name] = parameter
    groups.sort(key=lambda group: group[0]["role"] != "hidden")
    return [view | {"params": list(named.values()), "names": list(named)} for view, named in groups]
