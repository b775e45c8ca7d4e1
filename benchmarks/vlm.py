"""How much time the default defense adds to a vision-language model's question.

Each round asks one question undefended and defended, in rotating order, from the image to the answer's letter.
Undefended means with no hook at all. A one-token answer makes the defense's share as large as it can be.

    python benchmarks/vlm.py [--rounds 30] [--model NAME]
"""

import argparse
import sys
import time
from functools import partial
from statistics import median

from common import CAT, Gate, cpu, interleaved, print_table, seconds, spread
from textblind.support import process


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    process.configure()

    import torch
    from PIL import Image

    from textblind import Settings, defend
    from textblind.vlm.chat_model import ChatModel
    from textblind.vlm.model import Turn, Vlm
    from textblind.vlm.questions import question
    from textblind.vlm.sequence import TokenSequence

    vlm, photo = (
        Vlm.load(Settings(model=options.model)),
        Image.open(CAT).convert("RGB"),
    )
    chat_model = ChatModel(vlm, settings=Settings())

    def ask(defense=None):
        turn = Turn("user", [vlm.resized(photo), question(["cat", "goose"])])
        TokenSequence(vlm, vlm.prompt([turn], "Answer:"), defense).finish()

    def served():
        ask(plan := chat_model.plan(None))
        assert plan[1].text_found, "The defense has no work to do on this photo."

    def library():
        with defend(vlm.model):
            ask()

    ways = {"undefended": ask, "server": served, "library call": library}
    clock = time.process_time if vlm.runtime.device.type == "cpu" else time.perf_counter
    timers = (partial(seconds, way, clock=clock) for way in ways.values())
    taken = dict(zip(ways, interleaved(options.rounds, *timers), strict=True))

    added = {
        name: [100 * (ours / plain - 1) for ours, plain in zip(times, taken["undefended"], strict=True)]
        for name, times in taken.items()
    }
    print(f"{vlm.name}, {vlm.runtime.precision}, {vlm.runtime.device}, {torch.get_num_threads()} threads; {cpu()}\n")
    print_table(
        ["Question", f"{clock.__name__}, ms", "Added, %"],
        ([name, spread([1000 * each for each in taken[name]], 0), spread(added[name])] for name in ways),
    )
    return Gate.report([Gate(f"{name}: added time, %", max(0, median(added[name])), at_most=5) for name in [*ways][1:]])


if __name__ == "__main__":
    sys.exit(not main())
