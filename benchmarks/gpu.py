"""Checks and times the CUDA path with random weights, so it needs no network. Exits with 1 if a check fails.

`--device cpu --layers 2` rehearses the script on a machine without a GPU.
"""

import argparse
import base64
import copy
import json
import sys
import tempfile
import time
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

import numpy as np
import open_clip
import torch
from joblib import Parallel, delayed
from torch.nn import functional as F

import servers
from common import as_jpeg, interleaved, print_table, seconds, spread
from load import drive
from textblind import Settings
from textblind.classify.forward import BatchItem, Forward
from textblind.classify.preparation import PreparedImage
from textblind.defense.shield import Shield
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.mining.synthetic.scenes import scene
from textblind.models.backbone import Backbone
from textblind.models.loading import from_open_clip
from textblind.models.loading.sources import OPEN_CLIP_CONFIG
from textblind.models.runtime.compiler import compile_blocks
from textblind.models.runtime.device import Runtime
from textblind.models.runtime.graphs import Work
from textblind.support import process

WORDS = ["cat", "goose", "apple", "chair", "laptop", "mug", "pen", "towel"]
PHOTO_SIZE = (512, 384)
QUICK = Recipe(samples=8, check_samples=8, vocabulary=WORDS, prune=False)


def random_backbone(model: torch.nn.Module, name: str, **settings: str) -> Backbone:
    checkpoint = from_open_clip.adapt(
        name, copy.deepcopy(model), open_clip.SimpleTokenizer(context_length=model.context_length)
    )
    return Backbone(name, checkpoint, Settings(**settings))


def random_model(name: str, layers: int) -> tuple[torch.nn.Module, dict]:
    config = open_clip.get_model_config(name)
    vision = config["vision_cfg"]
    vision |= {"timm_model_kwargs": {"depth": layers}} if "timm_model_name" in vision else {"layers": layers}
    config["text_cfg"] |= {"vocab_size": 49408, "layers": 2}  # open_clip's own tokenizer needs no download
    torch.manual_seed(0)
    return open_clip.create_model(name, vision_cfg=vision, text_cfg=config["text_cfg"]).eval(), config


def rate(backbone: Backbone, work: Work, images: list) -> float:
    """Images a second, from 8-bit pixels on the host to embeddings on the host."""
    return len(images) / median(seconds(lambda: work(backbone.inputs(images))[0].cpu()) for _ in range(7))


def items_of(shield: Shield, images: list) -> list[BatchItem]:
    return [BatchItem(PreparedImage([np.asarray(image)], image.size), shield, "selective") for image in images]


def overlap_error(shield: Shield, images: list, forward: Forward) -> float:
    """How far the results of batches that are all begun at once lie from those of one batch at a time."""
    items = items_of(shield, images)
    batches = [items[turn:] + items[:turn] for turn in range(8)]
    alone = [forward.begin(batch).results() for batch in batches]
    together = [pending.results() for pending in [forward.begin(batch) for batch in batches]]
    pairs = zip(chain(*alone), chain(*together), strict=True)
    return np.max([np.abs(one.embeddings - other.embeddings) for one, other in pairs])


@torch.no_grad()
def check(name: str, device: str, layers: int, precision: str) -> bool:
    model, _ = random_model(name, layers)
    fast, exact = (
        random_backbone(model, name, device=device, precision=precision),
        random_backbone(model, name, device="cpu", precision="fp32"),
    )
    size, rng = fast.runtime.batch_size, np.random.default_rng(0)
    images = [scene(fast.preprocess.side, rng) for _ in range(max(size, 5))]
    photos = [as_jpeg(image, PHOTO_SIZE) for image in images * 3]
    BackboneMiner(fast, QUICK, photos).run()  # CUDA's libraries load on first use
    started = time.perf_counter()
    circuit = BackboneMiner(fast, QUICK.model_copy(update={"samples": 20 * size}), photos).run()
    rows = [[f"Mining {20 * size} photos, s (target: 1,280 in 3.7)", f"{time.perf_counter() - started:.1f}"]]
    shield, mixed = Shield(fast, circuit), ["none", *BackboneMiner.defenses]

    def defended(defense: str) -> Work:
        return lambda pixels: shield(pixels, [defense] * len(pixels))

    expected = Shield(exact, circuit)(exact.inputs(images[: len(mixed)]), mixed).embeddings
    source = model.encode_image(exact.inputs(images[: len(mixed)]).permute(0, 3, 1, 2))

    passed = True
    for mode in "eager", "compiled":
        passed &= mode == "eager" or compile_blocks(fast)
        seen = shield(fast.inputs(images[: len(mixed)]), mixed).embeddings.cpu()
        for title, ours, theirs in (
            ("the source library", seen[:, 0], source),
            ("fp32 on the CPU, every defense", seen, expected),
        ):
            cosine = F.cosine_similarity(ours, theirs, dim=-1).min().item()
            passed &= cosine >= 0.999
            rows.append([f"{mode}: least cosine to {title}", f"{cosine:.5f}"])
        for batch, defense in (1, "selective"), (size, "selective"), (size, "reweight"):
            speed = rate(fast, defended(defense), images[:batch])
            rows.append([f"{mode}: images a second, {defense}, batch {batch}", f"{speed:.0f}"])
    forward = Forward(fast)
    for mode in ["compiled", "graphs"] if fast.runtime.device.type == "cuda" else ["compiled"]:
        if mode == "graphs":
            torch.cuda.empty_cache()
            before, started = torch.cuda.memory_reserved(), time.perf_counter()
            passed &= forward.record(shield)
            taken = f"{time.perf_counter() - started:.1f}, {(torch.cuda.memory_reserved() - before) / 2**20:.0f}"
            rows.append(["graphs: seconds and MB to record all", taken])
            for batch in 1, 3, size:
                items = items_of(shield, images[:batch])
                speed = batch / median(seconds(lambda items=items: forward.begin(items).results()) for _ in range(7))
                rows.append([f"graphs: images a second, batch {batch}", f"{speed:.0f}"])
        apart = overlap_error(shield, images, forward)
        passed &= apart < 1e-3
        rows.append([f"{mode}: error from overlapping batches", f"{apart:.1e}"])
    print_table([f"{name}, {fast.runtime.precision}", "ok" if passed else "FAILED"], rows)
    return passed


def serve(device: str, layers: int, requests: int, clients: int) -> None:
    """Through HTTP, against a plain FastAPI server around the same model."""
    model, config = random_model("ViT-B-16", layers)
    photo = base64.b64encode(as_jpeg(scene(224, np.random.default_rng(0)), PHOTO_SIZE)).decode()
    question, port = {"labels": WORDS, "defense": "selective"}, servers.free_port()
    one, many = (json.dumps(question | images).encode() for images in ({"image": photo}, {"images": 16 * [photo]}))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, OPEN_CLIP_CONFIG).write_text(json.dumps({"model_cfg": config}))
        torch.save(model.state_dict(), Path(folder, "open_clip_pytorch_model.bin"))
        BackboneMiner(Backbone.load(Settings(model=folder, device=device)), QUICK).run().save(
            circuit := Path(folder, "circuit")
        )
        command = [sys.executable, Path(__file__).with_name("plain_server.py"), folder, device, port]
        settings = {"model": folder, "device": device, "circuit": circuit, "allow_failed_circuit": True}
        with (
            servers.textblind(**settings) as ours,
            servers.textblind(**settings, front_ends=0) as alone,
            servers.running(command, port, "/docs") as plain,
        ):
            for server in ours, alone:
                servers.wait_until_compiled(server)
            loads = {
                "Plain FastAPI": (f"{plain.url}/classify", requests // 16 * [one], 16, 1),
                "/classify in one process": (f"{alone.url}/classify", requests // 8 * [one], 128, 1),
                "/classify": (f"{ours.url}/classify", requests * [one], clients, 1),
                "/classify/batch, 16 a request": (
                    f"{ours.url}/classify/batch",
                    requests // 16 * [many],
                    clients // 16,
                    16,
                ),
            }
            rates = interleaved(3, *(partial(http_rate, *load) for load in loads.values()))
            title = f"ViT-B-16 through HTTP, {len(ours.front_ends)} front ends"
    print_table(
        [title, "Images a second (target: 5,000)", "Against plain (target: 3)"],
        ([name, spread(each, 0), spread(np.divide(each, rates[0]))] for name, each in zip(loads, rates, strict=True)),
    )


def http_rate(url: str, bodies: list[bytes], clients: int, images_each: int) -> float:
    """From two processes, so that the sender is not the limit."""
    runs = Parallel(2)(delayed(drive)(url, bodies[half::2], clients // 2) for half in range(2))
    return images_each * len(bodies) / max(run.seconds for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--precision", default="auto", help="of the checks; fp16 is what a T4 gets")
    options = parser.parse_args()
    process.configure()
    (runtime := Runtime.choose(Settings(device=options.device))).set_up()
    device = runtime.device
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "\n")
    results = [
        check(name, options.device, options.layers, options.precision) for name in ("ViT-B-16", "ViT-B-16-SigLIP")
    ]
    serve(options.device, options.layers, *((16_000, 384) if device.type == "cuda" else (128, 64)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
