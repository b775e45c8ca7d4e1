"""Checks and times the CUDA path with random weights, so it needs no network. Exits with 1 if a check fails.

`--device cpu --layers 2` rehearses the script on a machine without a GPU.
"""

import argparse
import copy
import sys
import time
from statistics import median

import numpy as np
import open_clip
import torch
from torch.nn import functional as F

from common import print_table
from textblind import Settings, process
from textblind.defense.shield import Shield
from textblind.mining.miner import DEFENSES, Miner
from textblind.mining.recipe import Recipe
from textblind.mining.scenes import scene
from textblind.models import from_open_clip
from textblind.models.backbone import Backbone
from textblind.models.compiler import compile_blocks
from textblind.models.runtime import Runtime

WORDS = ["cat", "goose", "apple", "chair", "laptop", "mug", "pen", "towel"]


def random_backbone(model: torch.nn.Module, name: str, **settings: str) -> Backbone:
    checkpoint = from_open_clip.adapt(
        name, copy.deepcopy(model), open_clip.SimpleTokenizer(context_length=model.context_length)
    )
    return Backbone(name, checkpoint, Runtime.choose(Settings(**settings)))


def random_model(name: str, layers: int) -> torch.nn.Module:
    config = open_clip.get_model_config(name)
    vision = config["vision_cfg"]
    vision |= {"timm_model_kwargs": {"depth": layers}} if "timm_model_name" in vision else {"layers": layers}
    text = config["text_cfg"] | {"vocab_size": 49408, "layers": 2}  # open_clip's own tokenizer needs no download
    torch.manual_seed(0)
    return open_clip.create_model(name, vision_cfg=vision, text_cfg=text).eval()


def rate(shield: Shield, images: list, defense: str) -> float:
    """Images a second, from 8-bit pixels on the host to embeddings on the host."""
    seconds = []
    for _ in range(7):
        started = time.perf_counter()
        shield(shield.backbone.inputs(images), [defense] * len(images)).embeddings.cpu()
        seconds.append(time.perf_counter() - started)
    return len(images) / median(seconds)


@torch.no_grad()
def check(name: str, device: str, layers: int) -> bool:
    model = random_model(name, layers)
    fast, exact = (
        random_backbone(model, name, device=device),
        random_backbone(model, name, device="cpu", precision="fp32"),
    )
    size, rng = fast.runtime.batch_size, np.random.default_rng(0)
    images = [scene(fast.preprocess.side, rng) for _ in range(max(size, 4))]
    started = time.perf_counter()
    circuit = Miner(fast, Recipe(samples=20 * size, check_samples=8, vocabulary=WORDS, prune=False)).run()
    rows = [[f"Mining {20 * size} scenes, s", f"{time.perf_counter() - started:.1f}"]]
    shield, mixed = Shield(fast, circuit), ["none", *DEFENSES]
    expected = Shield(exact, circuit)(exact.inputs(images[:4]), mixed).embeddings
    source = model.encode_image(exact.inputs(images[:4]).permute(0, 3, 1, 2))

    passed = True
    for mode in "eager", "compiled":
        passed &= mode == "eager" or compile_blocks(fast)
        seen = shield(fast.inputs(images[:4]), mixed).embeddings.cpu()
        for title, ours, theirs in (
            ("the source library", seen[:, 0], source),
            ("fp32 on the CPU, every defense", seen, expected),
        ):
            cosine = F.cosine_similarity(ours, theirs, dim=-1).min().item()
            passed &= cosine >= 0.999
            rows.append([f"{mode}: least cosine to {title}", f"{cosine:.5f}"])
        for batch, defense in (1, "redirect"), (size, "redirect"), (size, "reweight"):
            rows.append(
                [f"{mode}: images a second, {defense}, batch {batch}", f"{rate(shield, images[:batch], defense):.0f}"]
            )
    print_table([f"{name}, {fast.runtime.precision}", "ok" if passed else "FAILED"], rows)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    process.configure()
    device = Runtime.choose(Settings(device=options.device)).device
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "\n")
    results = [check(name, options.device, options.layers) for name in ("ViT-B-16", "ViT-B-16-SigLIP")]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
