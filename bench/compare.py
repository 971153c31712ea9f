"""Times Gyre beside PyTorch at its best, after checking that they compute the same.

Run it with a Python that has torch and safetensors.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent

# What holds PyTorch's own kernels, oneDNN and each BLAS to an instruction set.
ISA_VARIABLES = ["ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE"]
ISA_VALUES = {
    "avx2": ["avx2", "AVX2", "AVX2", "Haswell"],
    "avx512": ["avx512", "AVX512_CORE", "AVX512", "SkylakeX"],
    "avx512bf16": ["avx512", "AVX512_CORE_BF16", "AVX512_E3", "Cooperlake"],
    "amx": ["avx512", "AVX512_CORE_AMX", "AVX512_E4", "SapphireRapids"],
}


@dataclass(frozen=True)
class Work:
    name: str
    words: str
    """For `gyre bench` and for the peer."""
    precision: str = "auto"
    isa: str = ""
    threads: int = 0
    optimizer: str = ""
    peer_optimizer: str = ""

    def flags(self) -> list[str]:
        return [*self.words.split(), "--precision", self.precision] + [f"--optimizer={self.optimizer}"] * bool(
            self.optimizer
        )

    def environment(self) -> dict[str, str]:
        limits = (
            dict(zip(ISA_VARIABLES, ISA_VALUES[self.isa], strict=True), GYRE_ISA=self.isa) if self.isa else {}
        )
        return limits | ({"OMP_NUM_THREADS": str(self.threads)} if self.threads else {})

    def for_peer(self, precision: str) -> "Work":
        """PyTorch trains in nothing below bf16."""
        precision = "bf16" if precision == "int8" else precision
        return replace(self, name="", precision=precision, optimizer=self.peer_optimizer, peer_optimizer="")


REFERENCE = [
    Work(name, words, precision)
    for name, words in {
        "reference step, Muon": "step --optimizer muon",
        "reference step, Dervish": "step --optimizer dervish",
        "Newton-Schulz, reference model": "polar --width 128 --count 4",
        "Newton-Schulz, GPT-2 124M block": "polar --width 768 --count 1",
    }.items()
    for precision in ["f32", "bf16"] + ["int8"] * words.startswith("step")
]
OTHER_SIZES = [
    Work(name, f"step --layers 2 {words}", precision)
    for name, words in {
        "small step": "--heads 3 --width 48 --context 50 --batch 9",
        "long step": "--heads 3 --width 192 --context 1024 --batch 2",
        "wide step": "--heads 12 --width 768 --context 256 --batch 8 --vocabulary 8000",
    }.items()
    for precision in ["f32", "bf16"]
]


def peer_environment() -> dict[str, str]:
    """Lets glibc keep its heap between steps, and lets conda-forge's torch.compile find its vector library."""
    limits = {"MALLOC_TRIM_THRESHOLD_": 2**33, "MALLOC_MMAP_THRESHOLD_": 2**30, "MALLOC_TOP_PAD_": 2**28}
    sleef = " ".join(str(path) for path in Path(sys.prefix).glob("lib/libsleef.so.3"))
    return os.environ | {name: str(size) for name, size in limits.items()} | {"LD_PRELOAD": sleef}


def json_from(command: list[str | Path], environment: dict[str, str] | None = None) -> dict[str, Any]:
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def check_agreement(gyre: Path, device: str = "cpu") -> None:
    subprocess.run(
        [sys.executable, "-B", BENCH / "agreement.py", "--gyre", gyre, "--device", device], check=True
    )


@cache
def peer_ways(work: Work, device: str) -> dict[str, float]:
    command: list[str | Path] = [
        sys.executable,
        "-B",
        BENCH / "time_peer.py",
        *work.flags(),
        "--device",
        device,
    ]
    return json_from(command, peer_environment() | work.environment())


def print_table(gyre: Path, works: list[Work], device: str = "cpu", alone: bool = False) -> None:
    """A share of the ceiling is the time that a step's products would take there, over the step's."""
    print(
        "\n| Work | Precision | Gyre, ms | Of the ceiling | PyTorch, ms | Of the ceiling | Speed-up | Its way |"
    )
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | --- |")
    for work in works:
        command: list[str | Path] = [
            gyre,
            "bench",
            *work.flags(),
            "--device",
            device,
            "--seconds",
            "1",
            "--json",
        ]
        time_gyre = partial(json_from, command, os.environ | work.environment())
        # A shared machine's speed drifts. PyTorch gets the best of its ways, so Gyre gets as many timings.
        timings = [time_gyre()]
        precision = timings[0]["precision"]
        ways = {} if alone else peer_ways(work.for_peer(precision), device)
        timings += [time_gyre() for _ in range(len(ways) - 1)]
        ours = min(timing["ms"] for timing in timings)
        floor = min(timing["cases"][0].get("floor_ms", 0) for timing in timings)
        row = [work.name, precision, f"{ours:.4g}", f"{floor / ours:.0%}" if floor else ""]
        if ways:
            best = min(ways, key=ways.__getitem__)
            is_same_work = floor and precision != "int8" and work.optimizer == work.peer_optimizer
            row += [
                f"{ways[best]:.4g}",
                f"{floor / ways[best]:.0%}" if is_same_work else "",
                f"{ways[best] / ours:.2f}",
                best,
            ]
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-sizes", action="store_true", help="time three other models instead")
    parser.add_argument("--precision", choices=["f32", "bf16", "int8"], nargs="+", help="only these")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--gyre", type=Path, default=BENCH.parent / "run", help="the program")
    args = parser.parse_args()

    precisions = args.precision or ["f32", "bf16"] + ["int8"] * (args.device == "cpu")
    gyre = args.gyre.absolute()
    subprocess.run([gyre, "--version"], check=True)
    check_agreement(gyre, args.device)
    works = OTHER_SIZES if args.other_sizes else REFERENCE
    print_table(gyre, [work for work in works if work.precision in precisions], args.device)


if __name__ == "__main__":
    main()
