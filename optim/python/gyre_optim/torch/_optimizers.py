"""The three optimizers. Each argument after `params` is also an option of a parameter group."""

from collections import defaultdict
from typing import Any

import torch

from gyre_optim import _native
from gyre_optim.torch._base import GyreOptimizer, Loan, Params
from gyre_optim.torch._groups import Group, Member, require_choice

DERVISH, TETHER = _native.defaults("dervish"), _native.defaults("tether")
ADAM_LR, ADAM_BETAS = TETHER.adam_lr, (TETHER.beta1, TETHER.beta2)
SHAPE_SCALES = {
    None: "keller",
    "original": "keller",
    "match_rms_adamw": "moonshot",
    "spectral_unclamped": "mup",
}
TORCH_EPS = 1e-7
# A projection that moves no matrix by more than this share of its norm has only rounded it.
ROUNDING = 1e-4


def options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a constructor's locals()."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}


class Muon(GyreOptimizer):
    """torch.optim.Muon's arguments and steps, with views, and with AdamW for groups of other roles.

    split_qkv: steps the projections of a fused matrix apart, where its group names them.
    per_head: steps each head apart, likewise.
    precision: of Newton-Schulz, "f32" or "bf16". "auto" is bf16 where the hardware multiplies it.
    """

    _recipe = "muon"
    _dtypes = (torch.float32, torch.bfloat16, torch.float16)

    def __init__(
        self,
        params: Params,
        lr: float | torch.Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = TORCH_EPS,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        split_qkv: bool = True,
        per_head: bool = False,
        adam_lr: float = ADAM_LR,
        adam_betas: tuple[float, float] = ADAM_BETAS,
        precision: str = "auto",
    ) -> None:
        super().__init__(params, options(locals()))

    def _own_settings(self, group: Group) -> dict[str, Any]:
        require_choice("adjust_lr_fn", group["adjust_lr_fn"], tuple(SHAPE_SCALES))
        if group["eps"] > TORCH_EPS:
            raise ValueError(f"eps must be at most {TORCH_EPS}: a gradient of any size is normalised in full")
        return {
            "shape_scale": _native.ShapeScale[SHAPE_SCALES[group["adjust_lr_fn"]]],
            "ns_steps": int(group["ns_steps"]),
            "split_qkv": bool(group["split_qkv"]),
            "per_head": bool(group["per_head"]),
        }

    def _coefficients(self, group: Group) -> tuple[float, ...]:
        return tuple(map(float, group["ns_coefficients"]))

    def _steps_transposed(self, group: Group) -> bool:
        return not group["per_head"] and not (group["split_qkv"] and group["projections"] > 1)


class Bounded(GyreOptimizer):
    """Keeps weights within a set, and moves them there only when asked."""

    @torch.no_grad()
    def project(self) -> float:
        """Moves the weights into the set. Returns the largest change of a matrix, as a share of its norm."""
        members = [member for member in self._members() if self._is_bounded(member)]
        return self._project(members) if members else 0.0

    def _is_bounded(self, member: Member) -> bool:
        return member.is_hidden

    def _is_projected(self, member: Member) -> bool:
        return "step" in self.state[member.parameter]

    def _project(self, members: list[Member]) -> float:
        change = self._call(_native.project, members, Loan(self.state))
        for member in members:
            self.state[member.parameter].setdefault("step", 0)
        return change

    def _step(self, members: list[Member]) -> None:
        new = [member for member in members if self._is_bounded(member) and not self._is_projected(member)]
        if new:
            change = self._call(_native.project, new, Loan(defaultdict(dict), is_trial=True))
            if change > ROUNDING:
                raise RuntimeError(
                    f"{type(self).__name__} would alter the given weights, one matrix by {change:.1%} of its "
                    "norm; call project() first to allow that"
                )
            self._project(new)
        super()._step(members)


class Dervish(Bounded):
    """Keeps each matrix, head by head, as orthonormal rows or columns times scales within [floor, cap].

    lr: the angle of a step, in radians.
    scale_lr: of Adam on the scales. It follows lr, in proportion, when a scheduler changes that.
    """

    _recipe = "dervish"

    def __init__(
        self,
        params: Params,
        lr: float | torch.Tensor = DERVISH.lr,
        weight_decay: float = DERVISH.weight_decay,
        momentum: float | str = 0.95,
        nesterov: bool = DERVISH.nesterov,
        *,
        cap: float = DERVISH.cap,
        floor: float = DERVISH.floor,
        scale_lr: float = DERVISH.scale_lr,
        adam_lr: float = ADAM_LR,
        adam_betas: tuple[float, float] = ADAM_BETAS,
        precision: str = "auto",
    ) -> None:
        super().__init__(params, options(locals()))
        self._versions: dict[torch.Tensor, int] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._versions = {}

    def _own_settings(self, group: Group) -> dict[str, Any]:
        first_rate = group.setdefault("first_lr", float(group["lr"]))
        factor = float(group["lr"]) / first_rate if first_rate > 0 else 1
        return {
            "cap": float(group["cap"]),
            "floor": float(group["floor"]),
            "scale_lr": group["scale_lr"] * factor,
        }

    def _is_projected(self, member: Member) -> bool:
        """A step rebuilds the weight from its state, which would undo what anything else has written to it."""
        parameter, state = member.parameter, self.state[member.parameter]
        if "frame_basis" not in state:
            return False
        if self._versions.get(parameter) == parameter._version:
            return True
        weight = parameter.t() if member.group["layout"] == "in_out" else parameter
        composed = (state["frame_basis"] * state["frame_scales"]).to(weight.device)
        return composed.numel() == weight.numel() and torch.allclose(composed.view(weight.shape), weight)

    def _step(self, members: list[Member]) -> None:
        super()._step(members)
        self._versions |= {member.parameter: member.parameter._version for member in members}


class Tether(Bounded):
    """Takes NorMuon's step, and then caps every spectral norm, and each factor of the attention logits.

    momentum: a number, or "two-speed" for ANVIL's blend of a fast and a slow average.
    logit_bound: on every logit of the blocks that `route` was given with their norm.
    cap: on the spectral norm of each hidden matrix, head by head. It may be infinite.
    """

    _recipe = "tether"

    def __init__(
        self,
        params: Params,
        lr: float | torch.Tensor = TETHER.lr,
        weight_decay: float = TETHER.weight_decay,
        momentum: float | str = "two-speed",
        nesterov: bool = TETHER.nesterov,
        *,
        logit_bound: float = TETHER.logit_bound,
        cap: float = TETHER.cap,
        adam_lr: float = ADAM_LR,
        adam_betas: tuple[float, float] = ADAM_BETAS,
        precision: str = "auto",
    ) -> None:
        super().__init__(params, options(locals()))

    @property
    def logit_bound(self) -> float | None:
        """What no attention logit passes, once the weights are projected. None if it knows of no attention."""
        groups = [group for group in self.param_groups if group["attention"]]
        is_whole = {"gain", "projection"} <= {group["attention"]["part"] for group in groups}
        return max(float(group["logit_bound"]) for group in groups) if is_whole else None

    def _own_settings(self, group: Group) -> dict[str, Any]:
        return {"cap": float(group["cap"]), "logit_bound": float(group["logit_bound"])}

    def _is_bounded(self, member: Member) -> bool:
        return member.is_hidden or bool(member.group["attention"])
