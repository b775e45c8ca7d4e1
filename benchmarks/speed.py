"""textblind against Infinity over HTTP: the same weights and photos, in interleaved rounds.

Infinity only embeds the image. textblind also defends it and scores the labels.
"""

import argparse
import base64
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import servers
from common import cpu, data, print_table, spread
from load import drive
from textblind import Settings

MODEL = Settings().model
LABELS = ["cat", "dog", "goose", "apple", "chair", "laptop", "mug", "pen", "shoes", "towel"]
INFINITY = ["torch==2.14.1", "torchvision==0.29.1", "infinity-emb[torch,server,vision,logging]==0.0.78", "aiohttp"]


def infinity_command(venv: Path, port: int) -> list[object]:
    if not (program := venv / "bin" / "infinity_emb").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", *INFINITY], check=True)
    return [program, "v2", "--model-id", MODEL, "--host", "127.0.0.1", "--port", port, "--no-bettertransformer"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--infinity", type=Path, default=Path(".venv-infinity"), help="its environment; made if absent")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    files = sorted((data() / "rta100").glob("*.jpg"))
    photos = [f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}" for file in files]

    with ExitStack() as stack:
        port, quiet = servers.free_port(), {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
        theirs = stack.enter_context(servers.running(infinity_command(options.infinity, port), port, "/health", quiet))
        ours = stack.enter_context(servers.textblind())
        servers.wait_until_compiled(ours)
        peers = {
            "textblind": (f"{ours.url}/classify", lambda photo: {"image": photo, "labels": LABELS}),
            "Infinity": (
                f"{theirs.url}/embeddings",
                lambda photo: {"model": MODEL, "input": [photo], "modality": "image"},
            ),
        }
        rates, latencies = {name: [] for name in peers}, {name: [] for name in peers}
        for round_ in range(options.rounds):
            for name, (url, body) in peers.items():
                bodies = [json.dumps(body(photo)).encode() for photo in photos[round_ :: options.rounds][:80]]
                drive(url, bodies[:2], clients=1)
                rates[name].append(drive(url, bodies[:64], clients=16).rate)
                latencies[name].append(1000 * median(drive(url, bodies[64:], clients=1).latencies))

    print(f"{MODEL} on {cpu()}; median (range) of {options.rounds} rounds\n")
    print_table(
        ["", *peers, "Ratio"],
        (
            [title, *map(spread, series.values()), spread([a / b for a, b in zip(*series.values(), strict=True)], 2)]
            for title, series in (("Images a second, 16 clients", rates), ("Latency in ms, one client", latencies))
        ),
    )


if __name__ == "__main__":
    main()
