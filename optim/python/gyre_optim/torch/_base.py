"""What the optimizers share. PyTorch holds every option and buffer, which the kernels borrow for a call."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any, ClassVar, TypeVar

import torch

from gyre_optim import _native
from gyre_optim.torch._groups import (
    VIEW_DEFAULTS,
    Group,
    Member,
    check_view_options,
    members_of,
    require_choice,
)
from gyre_optim.torch._tensors import dense_f32, place_of

Params = Iterable[torch.Tensor] | Iterable[tuple[str, torch.Tensor]] | Iterable[Group]
States = Mapping[torch.Tensor, dict[str, Any]]
Result = TypeVar("Result")
Work = Callable[[list[_native.Batch], _native.Place], Result]

# These buffers have the names and shapes that torch.optim gives them.
TORCH_NAMES = {"momentum.mean": "momentum_buffer", "adam.mean": "exp_avg", "adam.square": "exp_avg_sq"}


class Loan:
    """The weights and the state of one call. A weight that is not dense f32, or on trial, is lent as a copy."""

    def __init__(self, states: States, is_trial: bool = False) -> None:
        self.batches: dict[object, _native.Batch] = {}
        self._states, self._is_trial = states, is_trial
        self._weights: dict[str, tuple[torch.Tensor, torch.Size]] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        # The batches refer back to this loan, where Python's collector cannot see it.
        self.batches.clear()
        if fault is None and not self._is_trial:
            for matrix, weight in self._copies:
                matrix.copy_(weight)
            torch.autograd.graph.increment_version([parameter for parameter, _ in self._weights.values()])

    def steps_of(self, member: Member) -> int:
        return int(self._states[member.parameter].get("step", 0))

    def weight(self, member: Member, matrix: torch.Tensor) -> torch.Tensor:
        if member.name in self._weights:
            raise ValueError(f"two parameters are named {member.name}")
        weight = dense_f32(matrix.clone() if self._is_trial else matrix)
        if weight is not matrix:
            self._copies.append((matrix, weight))
        self._weights[member.name] = (member.parameter, weight.shape)
        return weight

    def buffer(self, name: str, key: str, shape: list[int]) -> torch.Tensor:
        parameter, weight_shape = self._weights[name]
        state, own_key = self._states[parameter], TORCH_NAMES.get(key, key.replace(".", "_"))
        if key in TORCH_NAMES:
            shape = list(weight_shape)
        if own_key not in state:
            state[own_key] = parameter.new_zeros(shape, dtype=torch.float32)
        buffer = state[own_key] = dense_f32(state[own_key].to(parameter.device))
        if list(buffer.shape) != shape:
            raise ValueError(f"{own_key} of {name} should have shape {shape}, but has {list(buffer.shape)}")
        return buffer


class GyreOptimizer(torch.optim.Optimizer):
    """Sends hidden matrices through the named recipe, and every other role through AdamW."""

    _recipe: ClassVar[str]
    _dtypes: ClassVar[tuple[torch.dtype, ...]] = (torch.float32,)

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        super().__init__(params, defaults | VIEW_DEFAULTS)

    def add_param_group(self, param_group: Group) -> None:
        """Unless the group says otherwise, Adam's rate is adam_lr, and gains and biases do not decay."""
        param_group = dict(param_group)
        if param_group.get("role", "hidden") != "hidden":
            param_group.setdefault("lr", param_group.get("adam_lr", self.defaults["adam_lr"]))
        if param_group.get("role") in ("gain", "bias"):
            param_group.setdefault("weight_decay", 0.0)
        super().add_param_group(param_group)
        try:
            self._check_group(param_group, len(self.param_groups) - 1)
        except Exception:
            self.param_groups.pop()
            raise

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for key in self.defaults.keys() - group.keys() - {"differentiable"}:
                group[key] = self.defaults[key]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies the buffers, and keeps them in f32 where PyTorch would round them to a parameter's dtype."""
        loaded: dict[str, Any] = {}

        def keep_f32(_: torch.optim.Optimizer) -> None:
            for saved_group, group in zip(loaded["param_groups"], self.param_groups, strict=True):
                for index, parameter in zip(saved_group["params"], group["params"], strict=True):
                    for key, value in loaded["state"].get(index, {}).items():
                        if isinstance(value, torch.Tensor):
                            self.state[parameter][key] = value.to(parameter.device, torch.float32, copy=True)

        with (
            self.register_load_state_dict_pre_hook(lambda _, final: loaded.update(final)),
            self.register_load_state_dict_post_hook(keep_f32, prepend=True),
        ):
            super().load_state_dict(state_dict)

    @torch.compiler.disable
    @torch.no_grad()
    def step(self, closure: Callable[[], Result] | None = None) -> Result | None:
        """Steps each parameter that has a gradient. If one is not finite, raises FloatingPointError instead."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        members = [member for member in self._members() if member.parameter.grad is not None]
        if members:
            self._step(members)
        return loss

    def _step(self, members: list[Member]) -> None:
        self._call(_native.step, members, Loan(self.state))
        for member in members:
            state = self.state[member.parameter]
            state["step"] = int(state.get("step", 0)) + 1

    def _members(self) -> list[Member]:
        members = (member for i, group in enumerate(self.param_groups) for member in members_of(group, i))
        return [member for member in members if member.parameter.numel() > 0]

    def _own_settings(self, group: Group) -> dict[str, Any]:
        """The fields of _native.Settings that only this recipe has."""
        raise NotImplementedError

    def _coefficients(self, group: Group) -> tuple[float, ...] | None:
        return None

    def _steps_transposed(self, group: Group) -> bool:
        """Whether the recipe can take the group's in x out matrices as they lie."""
        return False

    def _fields(self, group: Group) -> tuple[tuple[str, Any], ...]:
        rate, (beta1, beta2) = float(group["lr"]), group["adam_betas"]
        shared = {
            "lr": rate,
            "adam_lr": rate,
            "weight_decay": float(group["weight_decay"]),
            "momentum": None if group["momentum"] == "two-speed" else float(group["momentum"]),
            "nesterov": bool(group["nesterov"]),
            "beta1": float(beta1),
            "beta2": float(beta2),
        }
        return tuple((shared | self._own_settings(group)).items())

    def _settings(self, fields: tuple[tuple[str, Any], ...]) -> _native.Settings:
        settings = _native.defaults(self._recipe)
        for name, value in fields:
            setattr(settings, name, value)
        return settings

    def _check_group(self, group: Group, position: int) -> None:
        check_view_options(group)
        require_choice("precision", group["precision"], ("auto", "f32", "bf16"))
        self._settings(self._fields(group)).validate()
        quintic = self._coefficients(group)
        if quintic is not None and (len(quintic) != 3 or not all(map(math.isfinite, quintic))):
            raise ValueError(f"ns_coefficients must be three finite numbers, got {quintic}")
        for member in members_of(group, position):
            self._check_tensor(member)
            try:
                member.check_view()
            except ValueError as fault:
                raise ValueError(f"{member.name}: {fault}") from None

    def _check_tensor(self, member: Member) -> None:
        if hasattr(member.parameter, "placements"):
            raise ValueError(f"{member.name} is a DTensor, and {type(self).__name__} needs whole matrices")
        if member.parameter.dtype not in self._dtypes:
            raise ValueError(
                f"{member.name} is {member.parameter.dtype}, and {type(self).__name__} takes "
                f"{', '.join(map(str, self._dtypes))}; for mixed precision, use torch.autocast"
            )

    def _lend(self, members: list[Member], loan: Loan, with_gradients: bool) -> None:
        """Adds the members of one group to the loan's batches, by their settings and their counts of steps."""
        group, is_on_gpu = members[0].group, members[0].parameter.is_cuda
        fields, quintic, precision = self._fields(group), self._coefficients(group), group["precision"]
        is_in_out = members[0].is_hidden and group["layout"] == "in_out"
        as_they_lie = is_in_out and self._steps_transposed(group)
        turn = torch.t if is_in_out and not as_they_lie else torch.detach
        projections, heads = (1, 1) if as_they_lie else (group["projections"], group["heads"])
        view = (_native.Role[group["role"]], group["layout"], projections, heads, members[0].logit_factor())
        for member in members:
            steps = loan.steps_of(member)
            key = (fields, precision, steps, quintic, as_they_lie)
            if key not in loan.batches:
                loan.batches[key] = _native.batch(
                    self._settings(fields), precision, is_on_gpu, steps, quintic, as_they_lie, loan.buffer
                )
            weight = loan.weight(member, turn(member.parameter.detach()))
            gradient = dense_f32(turn(member.parameter.grad.detach())) if with_gradients else weight
            loan.batches[key].add(weight, gradient, member.name, *view)

    def _call(self, work: Work[Result], members: list[Member], loan: Loan) -> Result:
        """Runs _native.step or _native.project."""
        device = members[0].parameter.device
        for member in members:
            self._check_tensor(member)
            if member.parameter.device != device:
                raise ValueError(
                    f"{member.name} is on {member.parameter.device}, and {members[0].name} on {device}"
                )
        with place_of(device) as place, loan:
            for _, of_one_group in groupby(members, lambda member: id(member.group)):
                self._lend(list(of_one_group), loan, with_gradients=work is _native.step)
            return work(list(loan.batches.values()), place)
