"""Gyre's AdamW, Muon and Dervish in PyTorch."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def newton_schulz(wide: Tensor, precision: torch.dtype) -> Tensor:
    x = (wide / torch.linalg.matrix_norm(wide, keepdim=True).clamp_min(1e-30)).to(precision)
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        polynomial = gram.baddbmm(gram, gram, beta=-4.7750, alpha=2.0315)
        x = x.baddbmm(polynomial, x, beta=3.4445)
    return x.float()


class Bank:
    """The same matrix of every block, as one batch of wide matrices, with its momentum."""

    def __init__(self, parameters: list[Tensor], parts: int) -> None:
        self.parameters = parameters
        self.shape = (parameters[0].size(-2) // parts, parameters[0].size(-1))
        self.is_tall = self.shape[0] > self.shape[1]
        self.momentum = torch.zeros_like(self.read(parameters))

    def read(self, tensors: list[Tensor]) -> Tensor:
        batch = torch.cat(tensors).view(-1, *self.shape)
        return batch.mT.contiguous() if self.is_tall else batch

    def gradients(self) -> Tensor:
        return self.read([parameter.grad for parameter in self.parameters])

    def as_parameters(self, batch: Tensor) -> list[Tensor]:
        upright = batch.mT if self.is_tall else batch
        return list(upright.reshape(-1, *self.parameters[0].shape))

    def nesterov(self, gradients: Tensor) -> Tensor:
        return torch.lerp(gradients, self.momentum.lerp_(gradients, 0.05), 0.95)


class MuonBank(Bank):
    def step(self, precision: torch.dtype) -> None:
        update = newton_schulz(self.nesterov(self.gradients()), precision)
        rate = 0.02 * max(1, self.shape[0] / self.shape[1]) ** 0.5
        torch._foreach_add_(self.parameters, self.as_parameters(update), alpha=-rate)


class DervishBank(Bank):
    def __init__(self, parameters: list[Tensor], parts: int) -> None:
        super().__init__(parameters, parts)
        weights = self.read(parameters)
        left, _, right = torch.linalg.svd(weights.double(), full_matrices=False)
        self.basis = (left @ right).float()
        self.scales = torch.linalg.vector_norm(weights, dim=-1, keepdim=True).clamp_max(1)
        self.scales.grad = torch.zeros_like(self.scales)
        self.compose()

    def tangent(self, direction: Tensor) -> Tensor:
        overlap = torch.bmm(direction, self.basis.mT)
        return direction.baddbmm(overlap + overlap.mT, self.basis, alpha=-0.5)

    def step(self, precision: torch.dtype) -> None:
        gradients = self.gradients()
        torch.sum(gradients * self.basis, dim=-1, keepdim=True, out=self.scales.grad)
        direction = self.tangent(self.nesterov(gradients * self.scales))
        x = self.basis.add(self.tangent(newton_schulz(direction, precision)), alpha=-0.0125)
        for _ in range(2):
            x = x.baddbmm(torch.bmm(x, x.mT), x, beta=1.5, alpha=-0.5)
        self.basis.copy_(x)

    def compose(self) -> None:
        torch._foreach_copy_(self.parameters, self.as_parameters(self.scales.clamp_(0, 1) * self.basis))


class Optimizer:
    """Muon or Dervish on the hidden matrices and Adam on the rest, or on all, at Gyre's default rates."""

    @torch.no_grad()
    def __init__(self, model: nn.Module, name: str, precision: torch.dtype) -> None:
        self.precision = precision
        hidden: defaultdict[str, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for key, parameter in model.named_parameters():
            is_hidden = parameter.ndim >= 2 and key.split(".")[-2] not in ["embed", "head", "router"]
            (hidden[key.split(".")[-2]] if is_hidden and name != "adamw" else others).append(parameter)
        self.frames = [
            DervishBank(parameters, 3 * model.sizes.heads if kind == "qkv" else 1)
            for kind, parameters in hidden.items()
            if name == "dervish"
        ]
        self.banks: Sequence[DervishBank | MuonBank] = self.frames or [
            MuonBank(parameters, 1) for parameters in hidden.values()
        ]
        groups = [{"params": others, "lr": 1e-3}, {"params": [bank.scales for bank in self.frames], "lr": 0.01}]
        self.adam = torch.optim.Adam(groups, betas=(0.9, 0.95), fused=True, capturable=others[0].is_cuda)

    def step_banks(self) -> None:
        for bank in self.banks:
            bank.step(self.precision)

    @torch.no_grad()
    def step(self) -> None:
        self.step_banks()
        self.adam.step()
        for frame in self.frames:
            frame.compose()
