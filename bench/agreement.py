"""Checks that Gyre and the PyTorch peer compute the same losses, gradients and optimizer steps, in f32."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import torch
from peer_models import Sizes, Transformer
from peer_optimizers import Optimizer
from safetensors.torch import load_file, save_file

GYRE = Path(__file__).resolve().parent.parent / "build" / "gyre"
MODELS = {
    "reference": Sizes(),
    "odd sizes": Sizes(vocabulary=19, layers=3, heads=3, width=42, context=37),
    "latent attention": Sizes(layers=2, attention="mla"),
    "QK-norm": Sizes(layers=2, qk_norm=True),
    "mixture": Sizes(layers=2, experts=4),
}
TOLERANCES = {"loss": 1e-5, "gradients": 1e-4, "3 steps of muon": 2e-3, "3 steps of dervish": 2e-3}


def train_gyre(gyre: list[str], folder: Path, sizes: Sizes, optimizer: str, steps: int) -> Path:
    out = folder / f"{optimizer}-{steps}"
    flags = asdict(sizes) | {"data": folder / "text", "val-data": folder / "text", "init": folder / "start"}
    flags |= {"optimizer": optimizer, "steps": steps, "schedule": "constant", "precision": "f32", "out": out}
    del flags["vocabulary"], flags["qk_norm"]
    command = [*gyre, *(f"--{name}={value}" for name, value in flags.items())]
    command += ["--qk-norm"] * sizes.qk_norm + ["--balance=0"] * (sizes.experts > 1)
    subprocess.run(command + ["--project"] * (optimizer == "dervish"), check=True, capture_output=True)
    return out


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.view_as(expected) - expected).norm() / expected.norm())


def errors_at(gyre: list[str], sizes: Sizes, folder: Path) -> dict[str, float]:
    """A text of one window gives both programs the same batch."""
    torch.manual_seed(0)
    window = torch.randperm(sizes.context + 1)[None] % sizes.vocabulary
    (folder / "text").write_text("".join(chr(ord("A") + token) for token in window[0].tolist()))
    model = Transformer(sizes)
    save_file(model.state_dict(), folder / "start")

    loss = model(window)
    loss.backward()
    run = train_gyre(gyre, folder, sizes, "adamw", 1)
    state = load_file(run / "checkpoint.safetensors")
    first_line = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    errors = {"loss": abs(first_line["val_nll"] / loss.item() - 1)}
    # After one step, Adam's mean is a tenth of the gradient.
    errors["gradients"] = max(
        distance(10 * state[f"optim.{name}.adam.mean"], parameter.grad)
        for name, parameter in model.named_parameters()
    )

    # The peer's Dervish knows only plain attention's heads.
    for name in ["muon", "dervish"] if sizes.attention == "mha" else ["muon"]:
        model.load_state_dict(load_file(folder / "start"))
        optimizer = Optimizer(model, name, torch.float32)
        start = {key: weight.clone() for key, weight in model.state_dict().items()}
        for _ in range(3):
            model.zero_grad()
            model(window).backward()
            optimizer.step()
        state = load_file(train_gyre(gyre, folder, sizes, name, 3) / "checkpoint.safetensors")
        errors[f"3 steps of {name}"] = max(
            distance(state[key] - start[key], weight - start[key]) for key, weight in model.state_dict().items()
        )
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gyre", default=str(GYRE), help="the program")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="Gyre's; PyTorch's is the CPU")
    args = parser.parse_args()
    gyre = [args.gyre, "train", "--device", args.device]
    missed = False
    for name, sizes in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            for check, error in errors_at(gyre, sizes, Path(folder)).items():
                print(f"{name:18}{check:20}{error:.1e}, tolerance {TOLERANCES[check]:.0e}")
                missed |= not error <= TOLERANCES[check]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
