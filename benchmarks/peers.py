"""The other ways to run the same weights, each set up as its makers advise."""

import subprocess
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path

import torch
import transformers

import servers

INFINITY_PYTHON = "python3.13"  # the newest that it supports
INFINITY = [
    *(f"torch=={version('torch')}", "torchvision", "infinity-emb[torch,server,vision,logging]==0.0.80"),
    *("aiohttp", "protobuf", "sentencepiece"),  # it needs these, and does not say so
]


def infinity(model: str, venv: Path) -> AbstractContextManager[servers.Server]:
    if not (program := venv / "bin" / "infinity_emb").exists():
        subprocess.run([INFINITY_PYTHON, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", *INFINITY], check=True)
    port, quiet = servers.free_port(), {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    command = [program, "v2", "--model-id", model, "--host", "127.0.0.1", "--port", port, "--no-bettertransformer"]
    return servers.running(command, port, "/health", quiet)


class Transformers:
    def __init__(self, model: str) -> None:
        self._pipeline = transformers.pipeline("zero-shot-image-classification", model, device="cpu")
        self.model = self._pipeline.model

    @torch.inference_mode()
    def embed(self, prompts: list[str]) -> None:
        tokens = self._pipeline.tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids
        for batch in tokens.split(32):
            self.model.get_text_features(input_ids=batch)
