"""Fine-tunes a GPT-2 on a text with Hugging Face's Trainer, under one of Gyre's optimizers."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from gyre_optim.torch import Attention, Dervish, Muon, Tether, route

CONTEXT, VALIDATION_WINDOWS = 128, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--optimizer", choices=["muon", "dervish", "tether"], default="muon")
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--out", default="runs/hugging-face")
parser.add_argument("--resume", help="a checkpoint's folder")
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model)
ids = AutoTokenizer.from_pretrained(args.model)(args.text.read_text("utf-8-sig"), verbose=False)["input_ids"]
if len(ids) < 2 * VALIDATION_WINDOWS * CONTEXT:
    parser.error(f"{args.text} has {len(ids)} tokens, and {2 * VALIDATION_WINDOWS * CONTEXT} are needed")
windows = [{"input_ids": row, "labels": row} for row in torch.tensor(ids).unfold(0, CONTEXT, CONTEXT)]

# All that Gyre adds: the groups, the optimizer, and leave to move the weights into a bounded one's set.
groups = route(model, Attention(norm="ln_1", qkv="attn.c_attn", heads=model.config.n_head))
optimizer = {"muon": Muon, "dervish": Dervish, "tether": Tether}[args.optimizer](
    groups, lr=args.lr, adam_lr=1e-4
)
if isinstance(optimizer, Dervish | Tether):
    print(f"projecting changed a matrix by up to {optimizer.project():.0%}")

settings = TrainingArguments(
    args.out,
    max_steps=args.steps,
    per_device_train_batch_size=4,
    logging_steps=10,
    save_steps=20,
    dataloader_pin_memory=torch.cuda.is_available(),
)
trainer = Trainer(
    model,
    settings,
    train_dataset=windows[:-VALIDATION_WINDOWS],
    eval_dataset=windows[-VALIDATION_WINDOWS:],
    optimizers=(optimizer, None),
)
before = trainer.evaluate()["eval_loss"]
trainer.train(resume_from_checkpoint=args.resume)
print(f"validation NLL: {before:.4f} before, {trainer.evaluate()['eval_loss']:.4f} after")
