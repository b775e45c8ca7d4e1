import torch
from hypothesis import given
from hypothesis import strategies as st

from textblind.defense.circuit import Probe, TextDirection
from textblind.vlm.generation import Sampling, sample, settled
from textblind.vlm.interventions import fill_in, found_text, with_margin

LOGITS = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()


def drawn(written=(), **options):
    generator = torch.Generator().manual_seed(0)
    return {sample(LOGITS, written, Sampling(1, **options), generator) for _ in range(200)}


def test_top_p_keeps_the_fewest_tokens_that_reach_it():
    assert [drawn(temperature=1, top_p=p) for p in (0, 0.6, 0.9, 1)] == [{0}, {0, 1}, {0, 1, 2}, {0, 1, 2, 3}]


def test_frequency_counts_every_use_and_presence_only_the_first():
    assert drawn([0, 0], frequency_penalty=0.3) == {1}
    assert drawn([0, 0], presence_penalty=0.3) == {0}


@given(st.text("ab", max_size=12), st.lists(st.text("ab", min_size=1, max_size=4), max_size=2))
def test_no_part_of_a_stop_is_let_out(answer, stops):
    end = min((answer.index(stop) for stop in stops if stop in answer), default=len(answer))
    for text in (answer[:length] for length in range(len(answer) + 1)):
        if any(stop in text for stop in stops):
            break
        assert answer[:end].startswith(settled(text, stops))


def test_only_half_a_character_or_stop_is_held_back():
    assert [settled(text, ["END"]) for text in ("caf\ufffd", "the EN", "the ENT")] == ["caf", "the ", "the ENT"]


@given(st.integers(0, 1000), st.floats(-1, 3), st.integers(0, 3))
def test_a_tenth_of_a_frame_always_stays_and_is_all_that_the_rest_is_made_of(seed, level, margin):
    generator, grid = torch.Generator().manual_seed(seed), torch.arange(60).view(6, 10)
    scores, tokens = level + torch.randn(6, 10, generator=generator), torch.randn(60, 4, generator=generator)
    probes = [Probe(layer=0, weights=[], bias=0)]
    mask = with_margin(found_text(scores, TextDirection(probes=probes, trigger=1, threshold=0.5)), margin)
    assert (~mask).sum() >= 6
    rewritten = tokens.masked_fill(mask.view(-1, 1), 99)
    assert torch.equal(fill_in(tokens, [grid], [mask]), fill_in(rewritten, [grid], [mask]))
    assert torch.equal(fill_in(tokens, [grid], [mask])[grid[~mask]], tokens[grid[~mask]])
