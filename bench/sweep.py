"""Times steps beside PyTorch, each command, and the Python package, on sizes that nothing was tuned to.

Run it with a Python that has torch, safetensors and gyre_optim.
"""

import argparse
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import BENCH, ISA_VALUES, Work, check_agreement, print_table


def shape(width: int, heads: int, context: int, batch: int, vocabulary: int = 36, layers: int = 2) -> Work:
    sizes = {"width": width, "context": context, "batch": batch, "vocabulary": vocabulary}
    flags = " ".join(f"--{name} {size}" for name, size in (sizes | {"heads": heads, "layers": layers}).items())
    return Work(", ".join(f"{name} {size}" for name, size in sizes.items()), f"step {flags}")


SHAPES = [
    shape(48, 3, 16, 1),
    shape(48, 3, 50, 9),
    shape(200, 5, 333, 3, 1000),
    shape(192, 3, 2048, 1),
    shape(384, 6, 256, 1),
    shape(256, 4, 128, 4, 50257),
    shape(1000, 10, 100, 5, layers=1),
    shape(1024, 16, 512, 8, 8000, layers=1),
]
MODELS = [
    Work("latent attention", "step --layers 2 --attention mla"),
    Work("QK-norm", "step --layers 2 --qk-norm"),
    Work("8 experts", "step --layers 2 --experts 8"),
    Work("MLP of width 500, batch 100", "step --model mlp --width 500 --batch 100"),
]
MACHINES = [
    Work(f"{isa}, {threads} thread{'s' * (threads > 1)}", "step --layers 2", isa=isa, threads=threads)
    for isa in ISA_VALUES
    for threads in [1, 2]
]
# The peer has AdamW, Muon and Dervish. Any other optimizer stands beside one that does no more work.
LIGHT = "adamw mupadam lion dion2"
HEAVY = "muon mona normuon anvil dion muonclip softcap hardcap muonsphere sso muown tether"
OPTIMIZERS = [
    Work(name, "step --layers 2", optimizer=name, peer_optimizer=peer)
    for peer, names in [("adamw", LIGHT), ("muon", HEAVY), ("dervish", "dervish")]
    for name in names.split()
]

SMALL = "--width 48 --heads 3 --context 50 --batch 9"
LARGE = "--width 520 --heads 10 --context 300 --batch 3"
# In order: later ones read the runs that earlier ones write. Each size comes with ten times that size.
COMMANDS = [
    f"train --data 1MB {SMALL} --val-tokens 5000 --steps 100 --out small",
    f"train --data 1MB {SMALL} --val-tokens 5000 --steps 1000 --out longer",
    f"train --data 10MB {SMALL} --val-tokens 5000 --steps 100 --out corpus",
    "train --data 1MB --context 512 --batch 1 --val-tokens 5200 --steps 5 --out context",
    "train --data 1MB --context 5120 --batch 1 --val-tokens 5200 --steps 5 --out context10",
    f"train --data 1MB {LARGE} --val-tokens 5000 --steps 5 --out large",
    "eval small --data 1MB",
    "eval small --data 10MB",
    "eval large --data 1MB --tokens 30000",
    "sample small --prompt the --tokens 2000",
    "sample large --prompt the --tokens 2000",
    "tokenize small --data 10MB",
    *(f"{command} {run}" for command in ["inspect", "geometry"] for run in ["small", "large"]),
    *(f"polar {run}/checkpoint.safetensors {run}.safetensors" for run in ["small", "large"]),
    "report small longer corpus --out report.html",
    "study verdict transfer",
    "study report transfer",
]


def has_isa(gyre: Path, work: Work) -> bool:
    command: list[str | Path] = [gyre, "bench", "gemm", "--shape", "1x1x1", "--seconds", "0.01"]
    result = subprocess.run(command, env=os.environ | work.environment(), capture_output=True, check=False)
    return b"GYRE_ISA" not in result.stderr


def time_commands(gyre: Path, commands: list[str]) -> None:
    print("\n| Command | Seconds | Processor seconds | Peak memory, MB |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        text = "".join(random.Random(0).choices("etaoin shrdlu\n", k=10**6))
        for megabytes in [1, 10]:
            with Path(folder, f"{megabytes}MB").open("w") as file:
                file.writelines(itertools.repeat(text, megabytes))
        for command in commands:
            start = time.perf_counter()
            process = subprocess.Popen(
                [gyre, *command.split()], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                sys.exit(f"gyre {command} failed")
            seconds = [time.perf_counter() - start, usage.ru_utime + usage.ru_stime]
            print(
                f"| `{command}` | {seconds[0]:.2f} | {seconds[1]:.2f} | {usage.ru_maxrss / 977:.0f} |",
                flush=True,
            )


def main() -> None:
    steps = {"shapes": SHAPES, "models": MODELS, "machines": MACHINES, "optimizers": OPTIMIZERS}
    parts = ["agreement", *steps, "commands", "package"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", default="", help="a regular expression for the names of the steps to time")
    parser.add_argument(
        "--alone", action="store_true", help="leave PyTorch's steps out, which take minutes to compile"
    )
    parser.add_argument("--gyre", type=Path, default=BENCH.parent / "build" / "gyre", help="the program")
    args = parser.parse_args()

    gyre = args.gyre.absolute()
    for part in args.parts:
        if part == "agreement":
            check_agreement(gyre)
        elif part == "commands":
            time_commands(gyre, COMMANDS)
        elif part == "package":
            subprocess.run(
                [sys.executable, "-B", BENCH / "torch_muon.py", "--widths", "48", "200", "1000"], check=True
            )
        else:
            works = [work for work in steps[part] if re.search(args.only, work.name) and has_isa(gyre, work)]
            print_table(gyre, works, alone=args.alone)


if __name__ == "__main__":
    main()
