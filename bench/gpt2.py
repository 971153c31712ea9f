"""Compares Gyre with transformers on a GPT-2: ids, NLL, greedy text, and the speed of sampling and training.

Run it with a Python that has torch and transformers. It exits with 1 if the two disagree.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compare import BENCH, json_from, peer_environment
from time_peer import median_ms
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

PROMPTS = ["The meaning of life is", "def fibonacci(n):\n   ", "日本の首都は", "She said 😀😀", "a\r\nb "]
SIGNS = "'s 't 're 've 'm 'll 'd 'S 'LL ' '' don't the The 0 2024 3.14 ½ ² ٣ Ⅷ _ ... # \\ \" <| |>"
SCRIPTS = "<|endoftext|> é e\u0301 ß İ ǅ 中文 かな 한글 ไทย हिन्दी عربي"
SYMBOLS = "😀 👩\u200d👩\u200d👧 🇳🇴 𝒳 \ufffd \ue000 \U0010ffff"
BLANKS = "\n\n\n\t\r\v\f\0\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
AWKWARD = [*SIGNS.split(), *SCRIPTS.split(), *SYMBOLS.split(), *" " * 8, *BLANKS]


class Comparison:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.tokenizer = AutoTokenizer.from_pretrained(args.model)
        self.text = args.data.read_text(encoding="utf-8")

    def gyre(self, command: str, *flags: object) -> dict[str, Any]:
        return json_from([self.args.gyre, command, self.args.model, *map(str, flags), "--json"])

    def file_of(self, text: str) -> Path:
        path = self.scratch / "text"
        path.write_bytes(text.encode())
        return path

    def ids_agree(self) -> bool:
        # Gyre drops a file's byte order mark, and reads CRLF as LF.
        jumble = "x" + "".join(random.Random(0).choices(AWKWARD, k=200_000)).replace("\r\n", "\r \n")
        texts = {"the data": self.text, "awkward text": jumble, "long words": "ab" * 10**5 + " " * 10**5 + "!"}
        verdicts = []
        for name, text in texts.items():
            theirs = self.tokenizer(text, verbose=False).input_ids
            verdicts.append(self.gyre("tokenize", "--data", self.file_of(text))["ids"] == theirs)
            print(f"ids of {name}: {len(theirs):,}, {'the same' if verdicts[-1] else 'DIFFERENT'}")
        return all(verdicts)

    @torch.no_grad()
    def nll_agrees(self, model: GPT2LMHeadModel) -> bool:
        text, context = self.text[:16_000], model.config.n_positions
        windows = torch.tensor(self.tokenizer(text, verbose=False).input_ids).unfold(0, context + 1, context)
        losses = [
            torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:]) for ids in windows
        ]
        theirs = torch.stack(losses).mean().item()
        f32, bf16 = (
            self.gyre("eval", "--data", self.file_of(text), "--precision", name)["nll"]
            for name in ["f32", "bf16"]
        )
        print(f"NLL over {len(windows)} windows: {theirs:.6f}; Gyre {f32:.6f} in f32, {bf16:.6f} in bf16")
        return abs(f32 - theirs) <= 1e-3

    def generate(self, model: GPT2LMHeadModel, prompt: str, tokens: int) -> str:
        inputs = self.tokenizer(prompt, return_tensors="pt")
        ids = model.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, eos_token_id=None, pad_token_id=0
        )
        return self.tokenizer.decode(ids[0], clean_up_tokenization_spaces=False)

    def greedy_text_agrees(self, model: GPT2LMHeadModel) -> bool:
        flags = ["--tokens", 50, "--temperature", 0, "--precision", "f32"]
        same = [
            self.gyre("sample", "--prompt", prompt, *flags)["text"] == self.generate(model, prompt, 50)
            for prompt in PROMPTS
        ]
        print(f"greedy text: the same for {sum(same)} of {len(same)} prompts")
        return all(same)

    def time_sampling(self, model: GPT2LMHeadModel) -> None:
        """Each time is that of a long run less that of a run of one token, which leaves out the loading."""

        def ours(flags: str, tokens: int) -> None:
            self.gyre("sample", "--prompt", PROMPTS[0], "--tokens", tokens, *flags.split())

        ways: dict[str, Callable[[int], object]] = {
            "transformers": partial(self.generate, model, PROMPTS[0]),
            "Gyre": partial(ours, ""),
            "Gyre, f32": partial(ours, "--precision f32"),
        }
        tokens = self.args.tokens
        turns = [[seconds_of(way, tokens + 1) - seconds_of(way, 1) for way in ways.values()] for _ in range(3)]
        for name, seconds in zip(ways, zip(*turns, strict=True), strict=True):
            print(f"{name}: {tokens / statistics.median(seconds):.1f} tokens a second")

    def time_training(self, precision: str) -> None:
        """Gyre's memory is that of a whole run, with its evaluations and checkpoints."""
        config, batch = GPT2Config(), self.args.batch
        flags = ["--batch", str(batch), "--precision", precision]
        ours = json_from([self.args.gyre, "bench", "step", "--gpt2", "--optimizer", "adamw", *flags, "--json"])
        run = [
            self.args.gyre,
            "train",
            "--init",
            self.args.model,
            "--optimizer",
            "adamw",
            "--steps",
            "2",
            *flags,
        ]
        _, peak = with_peak_memory(
            [*run, "--data", self.file_of(self.text[:50_000]), "--out", self.scratch / precision, "--json"]
        )
        # Three products for each weight of a matrix, and six for each pair of positions that attend.
        per_token = (
            6 * config.n_embd * (config.n_layer * (12 * config.n_embd + config.n_positions) + config.vocab_size)
        )
        share = per_token * config.n_positions * batch / ours["ms"] / 1e6 / ours["ceiling_gflops"]
        print(f"{precision}, Gyre: {ours['ms']:.0f} ms, {peak:.2f} GB, {share:.0%} of the ceiling")
        for way in ["eager", "compiled"]:
            command = [sys.executable, "-B", __file__, way, self.args.model, *flags]
            theirs, peak = with_peak_memory(command, peer_environment())
            print(f"{precision}, PyTorch {way}: {theirs['ms']:.0f} ms, {peak:.2f} GB")


def seconds_of(work: Callable[[int], object], tokens: int) -> float:
    start = time.perf_counter()
    work(tokens)
    return time.perf_counter() - start


def with_peak_memory(command: list[Any], environment: dict[str, str] | None = None) -> tuple[Any, float]:
    """A command's JSON, and its resident gigabytes."""
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
    assert process.stdout is not None
    return json.load(process.stdout), os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9


def peer_step_ms(batch: int, precision: str, compiled: bool) -> float:
    """GPT-2 124M with fused attention, GELU and AdamW, and without dropout."""
    config = GPT2Config(
        activation_function="gelu_pytorch_tanh",
        attn_pdrop=0,
        embd_pdrop=0,
        resid_pdrop=0,
        use_cache=False,
        attn_implementation="sdpa",
    )
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True)

    def loss_of(windows: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = model(windows[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), windows[:, 1:].flatten())

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> None:
        optimizer.zero_grad()
        forward(torch.randint(config.vocab_size, (batch, config.n_positions + 1))).backward()
        optimizer.step()

    return median_ms(step, 15, "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what",
        choices=["agree", "sample", "step", "eager", "compiled"],
        help="the last two time PyTorch's step alone",
    )
    parser.add_argument("model", help="a Hugging Face folder; for step, that of openai-community/gpt2")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path.home() / ".cache/gyre/tinyshakespeare.txt",
        help="a text of 50 kB or more",
    )
    parser.add_argument("--tokens", type=int, default=200, help="to sample")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16", help="of a step")
    parser.add_argument("--gyre", default=BENCH.parent / "run", help="the program")
    args = parser.parse_args()

    if args.what in ["eager", "compiled"]:
        print(json.dumps({"ms": peer_step_ms(args.batch, args.precision, args.what == "compiled")}))
        return
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(args, Path(scratch))
        if args.what == "step":
            comparison.time_training(args.precision)
        elif args.what == "sample":
            comparison.time_sampling(GPT2LMHeadModel.from_pretrained(args.model))
        else:
            model = GPT2LMHeadModel.from_pretrained(args.model, dtype=torch.float32)
            verdicts = [
                comparison.ids_agree(),
                comparison.nll_agrees(model),
                comparison.greedy_text_agrees(model),
            ]
            sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
