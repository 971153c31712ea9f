"""Times gyre_optim.torch.Muon beside torch.optim.Muon, eager and compiled, on transformers' hidden matrices."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
from compare import peer_environment

from gyre_optim.torch import Muon

# By width: the model, and how many of its blocks are stepped.
MODELS = {128: ("Reference model", 4), 768: ("GPT-2 124M, 2 blocks", 2)}


def matrices(width: int, blocks: int, device: str) -> list[torch.Tensor]:
    """The same weights and gradients at each call."""
    torch.manual_seed(7)
    shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)] * blocks
    weights = [torch.zeros(shape, device=device, requires_grad=True) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return weights


def milliseconds(step: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    step()
    if device == "cuda":
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def compare(width: int, device: str, seconds: float) -> str:
    name, blocks = MODELS.get(width, (f"Width {width}, 1 block", 1))
    ours, theirs, compiled = (matrices(width, blocks, device) for _ in range(3))
    torch.compiler.reset()
    steps = Muon(ours).step, torch.optim.Muon(theirs).step, torch.compile(torch.optim.Muon(compiled).step)
    # They take turns, so that all see the same drift of the machine. The first two turns warm up.
    turns: list[list[float]] = []
    while len(turns) < 5 or sum(map(sum, turns[2:])) < 1e3 * seconds:
        turns.append([milliseconds(step, device) for step in steps])
    times = [statistics.median(each) for each in zip(*turns[2:], strict=True)]
    difference = max(((a - b).norm() / b.norm()).item() for a, b in zip(ours, theirs, strict=True))
    cells = [name, *(f"{each:.4g}" for each in times), f"{min(times[1:]) / times[0]:.2f}", f"{difference:.1%}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--widths", type=int, nargs="+", default=MODELS)
    parser.add_argument("--seconds", type=float, default=6, help="for each model")
    args = parser.parse_args()
    if (environment := peer_environment()) != os.environ:
        os.execve(sys.executable, sys.orig_argv, environment)

    print("| Matrices | Gyre, ms | PyTorch eager, ms | Compiled, ms | Speed-up on the best | Difference |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for width in args.widths:
        print(compare(width, args.device, args.seconds), flush=True)


if __name__ == "__main__":
    main()
