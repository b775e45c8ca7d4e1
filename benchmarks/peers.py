"""The other ways to run the same weights, each set up as its makers advise."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch
import transformers

import servers

INFINITY = [
    *("torch==2.14.1", "torchvision==0.29.1", "infinity-emb[torch,server,vision,logging]==0.0.78"),
    *("aiohttp", "protobuf", "sentencepiece"),  # it needs these, and does not say so
]


def infinity(model: str, venv: Path) -> AbstractContextManager[servers.Server]:
    if not (program := venv / "bin" / "infinity_emb").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", *INFINITY], check=True)
    port, quiet = servers.free_port(), {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    command = [program, "v2", "--model-id", model, "--host", "127.0.0.1", "--port", port, "--no-bettertransformer"]
    return servers.running(command, port, "/health", quiet)


class Transformers:
    def __init__(self, model: str) -> None:
        self._pipeline = transformers.pipeline("zero-shot-image-classification", model, device="cpu")
        self.model = self._pipeline.model

    def classify(self, files: Sequence[Path], labels: list[str]) -> None:
        self._pipeline(list(map(str, files)), candidate_labels=labels)

    @torch.inference_mode()
    def embed(self, prompts: list[str]) -> None:
        tokens = self._pipeline.tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids
        for batch in tokens.split(32):
            self.model.get_text_features(input_ids=batch)


def openvino_tower(model: transformers.PreTrainedModel) -> Callable[[int], None]:
    """A function that embeds so many ready tensors: no decoding, HTTP or defense, and streams tuned for throughput."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or importing it calls home
    import openvino

    side = model.config.vision_config.image_size
    pixels = np.random.default_rng(0).normal(size=(1, 3, side, side)).astype(np.float32)
    graph = openvino.convert_model(model.vision_model, example_input=torch.from_numpy(pixels), input=pixels.shape)
    queue = openvino.AsyncInferQueue(openvino.compile_model(graph, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def embed(count: int) -> None:
        for _ in range(count):
            queue.start_async([pixels])
        queue.wait_all()

    return embed
