"""Seeded weights and gradients, and a small GPT-2."""

import math
from collections.abc import Iterable

import torch
from torch import nn

from gyre_optim.torch import Attention

Kind = type[torch.optim.Optimizer]

WIDTH, HEADS, VOCABULARY = 16, 2, 11
ATTENTION = Attention(norm="ln_1", qkv="c_attn", heads=HEADS)


def gaussian(shape: Iterable[int], seed: int) -> torch.Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))


def weights(*shapes: tuple[int, ...]) -> list[nn.Parameter]:
    return [nn.Parameter(0.1 * gaussian(shape, i)) for i, shape in enumerate(shapes)]


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def take_steps(optimizer: torch.optim.Optimizer, steps: Iterable[int]) -> None:
    for step in steps:
        for i, parameter in enumerate(parameters_of(optimizer)):
            parameter.grad = gaussian(parameter.shape, 100 * step + i + 50).to(parameter)
        optimizer.step()


def same_bits(these: Iterable[torch.Tensor], those: Iterable[torch.Tensor]) -> bool:
    return all(torch.equal(a, b) for a, b in zip(these, those, strict=True))


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


class Conv1D(nn.Module):
    """A linear layer that is stored in x out, as Hugging Face's of that name is."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        linear = nn.Linear(inputs, outputs)
        self.weight, self.bias = nn.Parameter(linear.weight.detach().T.contiguous()), linear.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight + self.bias


class Block(nn.Module):
    def __init__(self, linear: type[nn.Module]) -> None:
        super().__init__()
        self.ln_1, self.c_attn, self.c_proj = (
            nn.LayerNorm(WIDTH),
            linear(WIDTH, 3 * WIDTH),
            linear(WIDTH, WIDTH),
        )
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), linear(WIDTH, 40), nn.GELU(), linear(40, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.c_attn(self.ln_1(x)).unflatten(-1, (3, HEADS, -1)).permute(1, 2, 0, 3)
        logits = q @ k.mT / math.sqrt(WIDTH // HEADS)
        self.peak = logits.detach().abs().max().item()
        x = x + self.c_proj((logits.softmax(-1) @ v).transpose(0, 1).flatten(1))
        return x + self.mlp(x)


class Model(nn.Module):
    """The same function from the same seed, whichever way round its linear layers lie."""

    def __init__(self, linear: type[nn.Module] = nn.Linear) -> None:
        super().__init__()
        torch.manual_seed(3)
        self.lm_head, self.embed = nn.Linear(WIDTH, VOCABULARY, bias=False), nn.Embedding(VOCABULARY, WIDTH)
        self.embed.weight = self.lm_head.weight
        self.blocks = nn.Sequential(Block(linear), Block(linear))

    def forward(self) -> torch.Tensor:
        """The loss of naming each token's successor."""
        tokens = torch.arange(VOCABULARY)
        return nn.functional.cross_entropy(self.lm_head(self.blocks(self.embed(tokens))), tokens.roll(-1))

    def learn(self, optimizer: torch.optim.Optimizer, steps: int) -> list[float]:
        def closure() -> float:
            optimizer.zero_grad()
            loss = self()
            loss.backward()
            return loss.item()

        return [optimizer.step(closure) for _ in range(steps)]
