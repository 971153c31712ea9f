"""Times PyTorch in each way that it offers, and prints the milliseconds of each as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import fields
from functools import partial

import torch
from peer_models import Classifier, Sizes, Transformer
from peer_optimizers import Optimizer, newton_schulz


def captured(work: Callable[[], object], repeats: int) -> Callable[[], None]:
    """Replays one CUDA graph of the work, repeated, and waits. Warm-up must run off the default stream."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeats):
            work()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def median_ms(work: Callable[[], object], seconds: float, device: str) -> float:
    repeats = 1
    if device == "cuda":
        repeats = 20
        work = captured(work, repeats)
    for _ in range(3):
        work()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times) / repeats


def time_step(args: argparse.Namespace, precision: torch.dtype, compiled: bool, fused: bool) -> float:
    sizes = Sizes(**{field.name: getattr(args, field.name) for field in fields(Sizes)})
    model = Classifier(args.width, args.batch) if args.model == "mlp" else Transformer(sizes, fused)
    model.to(args.device)
    optimizer = Optimizer(model, args.optimizer, precision)
    if compiled:
        model.compile()
    if compiled and args.device == "cuda":
        vars(optimizer)["step_banks"] = torch.compile(optimizer.step_banks)

    def step() -> None:
        model.zero_grad()
        # A graph cannot capture autocast's cache.
        is_bf16, caches = precision == torch.bfloat16, args.device == "cpu"
        with torch.autocast(args.device, torch.bfloat16, enabled=is_bf16, cache_enabled=caches):
            loss = model(model.random_batch(args.batch, args.device))
        loss.backward()
        optimizer.step()

    return median_ms(step, args.seconds, args.device)


def time_polar(args: argparse.Namespace, precision: torch.dtype, compiled: bool) -> float:
    """A block's four matrices, already laid wide."""
    batches = [
        torch.randn(args.count, args.width, aspect * args.width).to(args.device) for aspect in (3, 1, 4, 4)
    ]
    iterate = torch.compile(newton_schulz, dynamic=False) if compiled else newton_schulz
    return sum(
        median_ms(partial(iterate, batch, precision), args.seconds / 4, args.device) for batch in batches
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["step", "polar"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="a GPU runs captured graphs")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--optimizer", choices=["adamw", "muon", "dervish"], default="muon")
    parser.add_argument("--model", choices=["transformer", "mlp"], default="transformer")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--count", type=int, default=4)
    for field in fields(Sizes):
        flag = "--" + field.name.replace("_", "-")
        if field.default is False:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(field.default), default=field.default)
    args = parser.parse_args()

    precision = torch.bfloat16 if args.precision == "bf16" else torch.float32
    ways = {}
    for mode, compiled in [("eager", False), ("compiled", True)]:
        if args.what == "polar":
            ways[mode] = time_polar(args, precision, compiled)
            continue
        if args.model == "mlp":
            ways[mode] = time_step(args, precision, compiled, fused=False)
            continue
        for attention, fused in [("plain", False), ("fused", True)]:
            if args.device == "cuda" and not fused:
                continue  # Compiling it would double the time that a rented GPU is held.
            ways[f"{mode}, {attention} attention"] = time_step(args, precision, compiled, fused)
    print(json.dumps(ways))


if __name__ == "__main__":
    main()
