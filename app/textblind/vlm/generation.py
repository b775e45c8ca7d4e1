"""An answer, written one token a step."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from textblind.vlm.model import Vlm
from textblind.vlm.sequence import TokenSequence


class Sampling(NamedTuple):
    max_tokens: int
    temperature: float = 0
    top_p: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    seed: int | None = None
    stop: Sequence[str] = ()


def sample(logits: Tensor, written: Sequence[int], sampling: Sampling, generator: torch.Generator) -> int:
    """Return the next token, by OpenAI's definitions of the parameters."""
    counts = torch.tensor(written, dtype=torch.long).bincount(minlength=len(logits))
    logits = logits - sampling.frequency_penalty * counts - sampling.presence_penalty * (counts > 0)
    if sampling.temperature < 1e-5:
        return int(logits.argmax())
    chances, tokens = (logits / sampling.temperature).softmax(-1).sort(descending=True)
    kept = int((chances.cumsum(0) < sampling.top_p).sum()) + 1
    return int(tokens[torch.multinomial(chances[:kept], 1, generator=generator)])


def settled(text: str, stop: Sequence[str]) -> str:
    """Return the part of an unfinished answer that no later token can change: not half a character or a stop."""
    text = text.rstrip("\N{REPLACEMENT CHARACTER}")
    starts = range(max(0, len(text) - max(map(len, stop), default=0)), len(text))
    return text[: next((start for start in starts if any(each.startswith(text[start:]) for each in stop)), None)]


class Generation:
    def __init__(self, vlm: Vlm, sequence: TokenSequence, logits: Tensor, sampling: Sampling) -> None:
        """Continue `sequence`, whose prompt gave `logits`."""
        self._tokenizer: Any = vlm.tokenizer
        self._sequence, self._logits, self._sampling, self._ends = sequence, logits, sampling, vlm.end_tokens
        self._most = min(sampling.max_tokens, vlm.context - sequence.prompt_tokens)
        self._generator = torch.Generator()
        self._generator.manual_seed(self._generator.seed() if sampling.seed is None else sampling.seed)
        self.tokens: list[int] = []
        self.text = ""
        self.finish_reason: Literal["stop", "length"] | None = None

    def step(self) -> str:
        """Write one more token, and give what that adds to `text`. Call it until `finish_reason` is set."""
        logits = self._sequence.append(self.tokens[-1]) if self.tokens else self._logits
        self.tokens.append(token := sample(logits, self.tokens, self._sampling, self._generator))
        words = self.tokens[:-1] if token in self._ends else self.tokens
        text = self._tokenizer.decode(words, skip_special_tokens=True, clean_up_tokenization_spaces=False).lstrip()
        stops = [text.index(stop) for stop in self._sampling.stop if stop in text]
        if stops or token in self._ends:
            self.finish_reason, text = "stop", text[: min(stops, default=None)]
        elif len(self.tokens) >= self._most:
            self.finish_reason = "length"
        else:
            text = settled(text, self._sampling.stop)
        added = text[len(self.text) :]
        self.text += added
        return added

    def finish(self) -> str:
        while not self.finish_reason:
            self.step()
        return self.text
