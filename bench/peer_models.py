"""Gyre's models in PyTorch, under Gyre's tensor names."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    """Named as Gyre's flags are."""

    vocabulary: int = 36
    layers: int = 4
    heads: int = 4
    width: int = 128
    context: int = 128
    attention: str = "mha"
    qk_norm: bool = False
    experts: int = 1


class Attention(nn.Module):
    """What plain and latent attention share."""

    def __init__(self, sizes: Sizes, fused: bool, rotary: int) -> None:
        super().__init__()
        self.heads, self.fused = sizes.heads, fused
        speeds = torch.logspace(0, -4, rotary // 2 + 1, dtype=torch.float64)[:-1]
        angles = torch.outer(torch.arange(sizes.context), speeds)
        self.cos = nn.Buffer(angles.cos().float(), persistent=False)
        self.sin = nn.Buffer(angles.sin().float(), persistent=False)
        self.mask = nn.Buffer(torch.full((sizes.context,) * 2, -torch.inf).triu(1), persistent=False)

    def rope(self, x: Tensor) -> Tensor:
        even, odd = x.view(*x.shape[:-1], -1, 2).unbind(-1)
        turned = [even * self.cos - odd * self.sin, odd * self.cos + even * self.sin]
        return torch.stack(turned, dim=-1).view(x.shape).type_as(x)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self.fused:
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            logits = q @ k.mT * q.size(-1) ** -0.5
            heads = torch.softmax(logits + self.mask.type_as(logits), dim=-1) @ v
        return self.out(heads.transpose(1, 2).flatten(2))


class PlainAttention(Attention):
    def __init__(self, sizes: Sizes, fused: bool) -> None:
        head = sizes.width // sizes.heads
        super().__init__(sizes, fused, head)
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.out = nn.Linear(sizes.width, sizes.width)
        self.q_norm, self.k_norm = (nn.RMSNorm(head, 1e-6) if sizes.qk_norm else nn.Identity() for _ in "qk")

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(*x.shape[:2], 3, self.heads, -1).transpose(1, 3).unbind(2)
        return self.attend(self.rope(self.q_norm(q)), self.rope(self.k_norm(k)), v)


class LatentAttention(Attention):
    def __init__(self, sizes: Sizes, fused: bool) -> None:
        width, rotary = sizes.width, sizes.width // sizes.heads // 2
        super().__init__(sizes, fused, rotary)
        shapes = {
            "q_down": (width, width // 2),
            "q_up": (width // 2, width),
            "q_rotary": (width // 2, sizes.heads * rotary),
            "kv_down": (width, width // 4),
            "k_up": (width // 4, width),
            "v_up": (width // 4, width),
            "k_rotary": (width, rotary),
            "out": (width, width),
        }
        for name, shape in shapes.items():
            self.add_module(name, nn.Linear(*shape, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        query, key_value = self.q_down(x), self.kv_down(x)
        q, q_rotary, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in [self.q_up(query), self.q_rotary(query), self.k_up(key_value), self.v_up(key_value)]
        )
        k_rotary = self.rope(self.k_rotary(x)[:, None]).expand_as(q_rotary)
        return self.attend(torch.cat([q, self.rope(q_rotary)], -1), torch.cat([k, k_rotary], -1), v)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.gelu(self.up(x)))


class Mixture(nn.Module):
    """Each token takes two experts. The term that evens out their loads is left out."""

    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.up = nn.ParameterDict({"weight": torch.empty(experts, 4 * width, width)})
        self.down = nn.ParameterDict({"weight": torch.empty(experts, width, 4 * width)})

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        gates, choices = self.router(tokens).float().softmax(-1).topk(2)
        order = choices.flatten().argsort()
        results = self.run_experts(tokens[order // 2], choices) * gates.flatten()[order, None]
        return torch.zeros_like(tokens).index_add(0, order // 2, results).view_as(x)

    @torch.compiler.disable  # Its sizes change with every batch.
    def run_experts(self, rows: Tensor, choices: Tensor) -> Tensor:
        runs = rows.split(choices.flatten().bincount(minlength=self.router.out_features).tolist())
        experts = zip(runs, self.up.weight.unbind(), self.down.weight.unbind(), strict=True)
        return torch.cat([functional.gelu(run @ up.mT) @ down.mT for run, up, down in experts])


class Block(nn.Module):
    def __init__(self, sizes: Sizes, fused_attention: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(sizes.width), nn.LayerNorm(sizes.width)
        self.attn = (LatentAttention if sizes.attention == "mla" else PlainAttention)(sizes, fused_attention)
        self.mlp = Mixture(sizes.width, sizes.experts) if sizes.experts > 1 else Mlp(sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, sizes: Sizes, fused_attention: bool = True) -> None:
        super().__init__()
        self.sizes = sizes
        self.embed = nn.Embedding(sizes.vocabulary, sizes.width)
        self.blocks = nn.Sequential(*(Block(sizes, fused_attention) for _ in range(sizes.layers)))
        self.norm = nn.LayerNorm(sizes.width)
        self.head = nn.Linear(sizes.width, sizes.vocabulary)
        for parameter in self.parameters():
            if parameter.ndim >= 2:
                nn.init.normal_(parameter, std=0.02)

    def random_batch(self, sequences: int, device: str) -> Tensor:
        return torch.randint(self.sizes.vocabulary, (sequences, self.sizes.context + 1), device=device)

    def forward(self, windows: Tensor) -> Tensor:
        """The mean loss of predicting each token of [sequences, context + 1] from those before it."""
        logits = self.head(self.norm(self.blocks(self.embed(windows[:, :-1]))))
        return functional.cross_entropy(logits.float().flatten(0, 1), windows[:, 1:].flatten())


class Classifier(nn.Module):
    """The six-layer MLP. As in Gyre's benchmark, a batch is new labels for the same images."""

    def __init__(self, width: int, batch: int) -> None:
        super().__init__()
        widths = [784, width, width, width // 4, width, width]
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.head = nn.Linear(width, 10)
        self.images = nn.Buffer(torch.randn(batch, 784), persistent=False)

    def random_batch(self, images: int, device: str) -> Tensor:
        return torch.randint(10, (images,), device=device)

    def forward(self, labels: Tensor) -> Tensor:
        x = self.images
        for layer in self.layers:
            x = layer(x).relu()
        return functional.cross_entropy(self.head(x).float(), labels)
