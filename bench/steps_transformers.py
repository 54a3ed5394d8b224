"""steps.py on Transformers' Trainer: a small GPT-2 that saves every 10 steps, and resumes."""

import os
import time
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    GPT2Config,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint


class Announce(TrainerCallback):
    first = True

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if self.first:
            print(f"stepped {os.environ['RANK']} {os.getpid()} {time.time()}\n", end="", flush=True)
        self.first = False
        time.sleep(0.01)

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        print("saved\n", end="", flush=True)


config = GPT2Config(vocab_size=256, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
os.makedirs("out", exist_ok=True)
Trainer(
    model=AutoModelForCausalLM.from_config(config),
    args=TrainingArguments(
        "out", max_steps=10**6, save_steps=10, use_cpu=True, report_to=[], disable_tqdm=True
    ),
    train_dataset=[{"input_ids": row, "labels": row} for row in torch.randint(256, (512, 16))],
    callbacks=[Announce()],
).train(resume_from_checkpoint=get_last_checkpoint("out"))
