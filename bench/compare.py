"""Times Gyre beside PyTorch at its best, after checking that they compute the same.

Run it with a Python that has torch and safetensors.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent

REFERENCE = {
    "reference step, Muon": "step --optimizer muon",
    "reference step, Dervish": "step --optimizer dervish",
    "Newton-Schulz, reference model": "polar --width 128 --count 4",
    "Newton-Schulz, GPT-2 124M block": "polar --width 768 --count 1",
}
OTHER_SIZES = {
    "small step": "step --layers 2 --heads 3 --width 48 --context 50 --batch 9",
    "long step": "step --layers 2 --heads 3 --width 192 --context 1024 --batch 2",
    "wide step": "step --layers 2 --heads 12 --width 768 --context 256 --batch 8 --vocabulary 8000",
}


def peer_environment() -> dict[str, str]:
    """Lets glibc keep its heap between steps, and lets conda-forge's torch.compile find its vector library."""
    limits = {"MALLOC_TRIM_THRESHOLD_": 2**33, "MALLOC_MMAP_THRESHOLD_": 2**30, "MALLOC_TOP_PAD_": 2**28}
    sleef = " ".join(str(path) for path in Path(sys.prefix).glob("lib/libsleef.so.3"))
    return os.environ | {name: str(size) for name, size in limits.items()} | {"LD_PRELOAD": sleef}


def json_from(command: list[str | Path], environment: dict[str, str] | None = None) -> dict[str, Any]:
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-sizes", action="store_true", help="time three other models instead")
    parser.add_argument("--precision", choices=["f32", "bf16"], help="only this one")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--gyre", default=BENCH.parent / "run", help="the program")
    args = parser.parse_args()

    run, device = args.gyre, ["--device", args.device]
    subprocess.run([run, "--version"], check=True)
    subprocess.run([sys.executable, "-B", BENCH / "agreement.py", "--gyre", run, *device], check=True)
    print("\n| work | precision | Gyre, ms | PyTorch, ms | speed-up | PyTorch's best way |")
    print("| --- | --- | ---: | ---: | ---: | --- |")
    for name, words in (OTHER_SIZES if args.other_sizes else REFERENCE).items():
        for precision in [args.precision] if args.precision else ["f32", "bf16"]:
            flags = [*words.split(), "--precision", precision, *device]
            # A shared machine's speed drifts. PyTorch gets the best of its ways, so Gyre gets as many timings.
            ours = json_from([run, "bench", *flags, "--json"])["ms"]
            ways = json_from([sys.executable, "-B", BENCH / "time_peer.py", *flags], peer_environment())
            for _ in range(len(ways) - 1):
                ours = min(ours, json_from([run, "bench", *flags, "--json"])["ms"])
            best = min(ways, key=ways.__getitem__)
            row = [name, precision, f"{ours:.4g}", f"{ways[best]:.4g}", f"{ways[best] / ours:.2f}", best]
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
