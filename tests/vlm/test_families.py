"""Each family is held to its own transformers forward."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from checkpoints import with_selective
from textblind import defend
from textblind.defense.circuit import Probe
from textblind.errors import CircuitError, Conflict, InvalidInput, ModelError
from textblind.mining import ntas
from textblind.mining.recipe import Recipe
from textblind.mining.synthetic.overlays import Overlaid
from textblind.vlm import sequence
from textblind.vlm.generation import Generation, Sampling
from textblind.vlm.miner import VlmMiner
from textblind.vlm.model import Turn
from textblind.vlm.questions import ImageQuestions
from textblind.vlm.sequence import TokenSequence
from textblind.vlm.shield import VlmShield
from textblind.vlm.statistics import VlmStatistics
from textblind.vlm.vision import VisionTower

from . import tiny
from .tiny import PATCH, TILE


def is_qwen(vlm):
    return "qwen" in vlm.model.config.model_type


def asked(vlm, *images, text="What is it?"):
    return vlm.prompt([Turn("user", [*map(vlm.resized, images), text])])


@pytest.fixture
def inputs(vlm):
    return asked(vlm, tiny.noise(128, 64), tiny.noise(64, 96, seed=1))


def logits(model, inputs):
    return model(**inputs).logits


def hooks(model):
    return [
        name
        for name, part in model.named_modules()
        if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)
    ]


def marked(size, box, colour="red"):
    image = Image.new("RGB", size, "blue")
    image.paste(colour, box)
    return image


def test_none_changes_nothing(vlm, inputs):
    plain = logits(vlm.model, inputs)
    with defend(vlm.model, "none", circuit=tiny.circuit(vlm)) as findings:
        assert torch.equal(logits(vlm.model, inputs), plain)
    assert findings.text_found and not findings.text_hidden


def test_ablate_equals_zeroing_the_heads_output_weights(vlm, inputs):
    zeroed, size = copy.deepcopy(vlm.model), tiny.WIDTH // tiny.HEADS
    for layer, head in tiny.CIRCUIT_HEADS:
        *_, mixing = (
            part for part in VisionTower(zeroed).attention(layer).modules() if isinstance(part, torch.nn.Linear)
        )
        mixing.weight[:, head * size : (head + 1) * size] = 0
    with defend(vlm.model, "ablate", circuit=tiny.circuit(vlm)):
        ablated = logits(vlm.model, inputs)
    torch.testing.assert_close(ablated, logits(zeroed, inputs))
    assert not torch.allclose(ablated, logits(vlm.model, inputs), atol=1e-3)


def test_head_scores_equal_autograds(vlm, monkeypatch):
    size, box = ((96, 64), (8, 16, 56, 32)) if is_qwen(vlm) else ((64, 64), (8, 16, 40, 32))
    written, recipe = (
        Overlaid(tiny.noise(*size), Image.new("L", size)),
        Recipe.for_vlm({"directions": 1, "first_layer": 0.5}),
    )
    written.mask.paste(255, box)
    survey = VlmStatistics(vlm, recipe)
    survey.add(written, heads=True, direction=False)

    # The model's own attention gives the logits and values, and its processor says which token is where.
    seen, eager = [], copy.deepcopy(vlm.model)
    eager.set_attn_implementation("eager")
    source = sys.modules[type(vlm.vision.attention(0)).__module__]
    attend = source.eager_attention_forward

    def watched(module, q, k, v, *more, **options):
        seen.append(((q @ k.mT)[0] * options["scaling"], v[0]))
        return attend(module, q, k, v, *more, **options)

    monkeypatch.setattr(source, "eager_attention_forward", watched)
    [(pixels, _)] = vlm.family.split(asked(vlm, written.image))
    eager.get_image_features(**pixels)
    mask = asked(vlm, written.mask.convert("RGB"))["pixel_values"]
    is_text = (mask.mean(1) if is_qwen(vlm) else mask.view(3, TILE, TILE)[0, ::PATCH, ::PATCH].flatten()) > 0
    first, generator = len(seen[0][1][0]) - len(is_text), torch.Generator().manual_seed(recipe.seed)
    assert first == (vlm.model.config.model_type == "internvl")

    assert list(survey.heads.scores()) == [3, 4]
    for layer, scores in survey.heads.scores().items():
        row, values = seen[layer][0][:, first].clone().requires_grad_(), seen[layer][1]
        expected = []
        for u in ntas.random_directions(tiny.HEADS, 8, 8, generator).unbind(-1):
            [gradient] = torch.autograd.grad(torch.einsum("ht,htd,hd->", row.softmax(-1), values, u), row)
            positive = gradient[:, first:].clamp(min=0)
            text, other = positive[:, is_text].mean(1), positive[:, ~is_text].mean(1)
            expected.append(text / (text + other))
        assert scores == pytest.approx(torch.stack(expected).mean(0).tolist(), abs=1e-3)


@pytest.fixture
def finds_red(vlm):
    """A circuit whose text is the colour red, which the tokens that enter the first block show."""

    def tokens(colour):
        seen = []
        with vlm.vision.entering(0, seen.append):
            logits(vlm.model, asked(vlm, Image.new("RGB", (128, 64), colour)))
        return torch.nn.functional.layer_norm(seen[0], [tiny.WIDTH])[1:64].double()

    both = torch.cat([tokens("red"), tokens("blue")])
    wanted = (torch.arange(len(both)) < len(both) / 2).double()[:, None]
    *weights, bias = torch.linalg.lstsq(torch.cat([both, wanted**0], 1), wanted, 1e-5, driver="gelsd").solution[:, 0]
    return tiny.circuit(vlm, Probe(layer=0, weights=weights, bias=bias))


def test_the_text_mask_lands_on_the_right_tokens_of_a_wide_image(vlm, finds_red):
    # 128 x 64 pixels, red from 80 to 112 across and from 16 to 32 down.
    inputs = asked(vlm, marked((128, 64), (80, 16, 112, 32)))
    whole, left, right, squeezed = (np.zeros(shape, bool) for shape in [(8, 16), (8, 8), (8, 8), (8, 8)])
    whole[2:4, 10:14] = right[2:4, 2:6] = squeezed[2:4, 5:7] = True
    expected = [whole] if is_qwen(vlm) else [squeezed] if vlm.family.most_across == 1 else [left, right, squeezed]
    pixels = {name: inputs[name] for name in ("pixel_values", "image_grid_thw") if name in inputs}

    plain = vlm.model.get_image_features(**pixels)
    with defend(vlm.model, "redirect", circuit=finds_red) as findings:
        defended = vlm.model.get_image_features(**pixels)
    assert [mask.tolist() for mask in findings.masks] == [mask.tolist() for mask in expected]

    # The language model gets a token for each 2 x 2 patches, row by row. Just those over the red must change.
    touched = np.concatenate([mask.reshape(4, 2, -1, 2).any((1, 3)).flatten() for mask in expected]).tolist()
    streams = [[output.pooler_output, *getattr(output, "deepstack_features", [])] for output in (plain, defended)]
    assert len(streams[1]) == (3 if is_qwen(vlm) else 1)
    for before, after in zip(*streams, strict=True):
        assert ((torch.cat([*before]) - torch.cat([*after])).abs().amax(-1) > 1e-5).tolist() == touched


@pytest.mark.parametrize(("added", "same_as"), [(9, "redirect"), (-9, "none")])
def test_selective_replaces_the_text_only_if_it_was_added(vlm, finds_red, added, same_as):
    inputs, circuit, answers = asked(vlm, marked((128, 64), (80, 16, 112, 32))), with_selective(finds_red, added), {}
    for defense in "auto", "redirect", "none":
        with defend(vlm.model, defense, circuit=circuit) as findings:
            answers[defense] = logits(vlm.model, inputs).tolist(), findings.text_found, findings.text_hidden
    assert answers["auto"] == answers[same_as]
    assert answers["redirect"][0] != answers["none"][0]


def test_redirect_leaves_an_image_without_text_alone(vlm, finds_red):
    inputs = asked(vlm, Image.new("RGB", (128, 64), "blue"))
    plain = logits(vlm.model, inputs)
    with defend(vlm.model, circuit=finds_red) as findings:
        assert torch.equal(logits(vlm.model, inputs), plain)
    assert (findings.defense, findings.text_hidden, findings.coverage) == ("redirect", False, 0)


@pytest.mark.parametrize("defense", ["ablate", "redirect"])
def test_nothing_stays_on_the_model_after_an_error(vlm, inputs, defense):
    plain, before = logits(vlm.model, inputs), hooks(vlm.model)
    with pytest.raises(RuntimeError), defend(vlm.model, defense, circuit=tiny.circuit(vlm)):
        assert not torch.equal(logits(vlm.model, inputs), plain)
        logits(vlm.model, inputs | {"pixel_values": inputs["pixel_values"][..., :5]})
    assert hooks(vlm.model) == before
    with defend(vlm.model, "none", circuit=tiny.circuit(vlm)):
        assert torch.equal(logits(vlm.model, inputs), plain)


def test_threads_inside_one_block_are_each_defended(vlm):
    questions = [asked(vlm, tiny.noise(64 * (1 + seed % 2), 64, seed)) for seed in range(6)]
    with defend(vlm.model, circuit=tiny.circuit(vlm)), ThreadPoolExecutor(3) as pool:
        one_by_one = [logits(vlm.model, inputs) for inputs in questions]
        together = list(pool.map(lambda inputs: logits(vlm.model, inputs), questions))
    torch.testing.assert_close(together, one_by_one)


@pytest.mark.parametrize("defense", ["none", "ablate", "redirect"])
def test_interleaved_steps_write_what_generate_writes(vlm, defense, monkeypatch):
    monkeypatch.setattr(sequence, "STEP_TOKENS", 20)
    shield = VlmShield(vlm.vision, tiny.circuit(vlm))
    wide, tall = vlm.resized(tiny.noise(128, 64)), vlm.resized(tiny.noise(64, 96, seed=1))
    conversations = [
        vlm.prompt([Turn("user", ["Look at this picture, which comes first:", wide, "and this", tall, "Well?" * 9])]),
        vlm.prompt([Turn("user", [tall, "What is it?"])]),
        vlm.prompt([Turn("user", ["No image here."])]),
    ]
    readings = [TokenSequence(vlm, inputs, (shield, shield.findings(defense))) for inputs in conversations]
    steps = [[each.finish()] for each in readings]
    for _ in range(4):
        for each, taken in zip(readings, steps, strict=True):
            taken.append(each.append(int(taken[-1].argmax())))
    for inputs, taken in zip(conversations, steps, strict=True):
        with defend(vlm.model, defense, circuit=shield.circuit):
            options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": -1}
            expected = vlm.model.generate(**inputs, max_new_tokens=5, do_sample=False, **options).logits
        torch.testing.assert_close(torch.stack(taken), torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_an_interview_shares_the_towers_pass_without_changing_any_answer(vlm):
    shield, image, runs = VlmShield(vlm.vision, tiny.circuit(vlm)), vlm.resized(tiny.noise(128, 64)), []
    defenses, questions = ("ablate", "none", "redirect", "ablate"), ImageQuestions(vlm, image)
    with vlm.vision.attention(0).register_forward_hook(lambda *_: runs.append(1)):
        shared = [questions.choose(["a", "b"], (shield, shield.findings(each))) for each in defenses]
    alone = [ImageQuestions(vlm, image).choose(["a", "b"], (shield, shield.findings(each))) for each in defenses]
    assert torch.equal(torch.stack(shared), torch.stack(alone))
    assert len(runs) == vlm.frames(image)


@settings(max_examples=20)
@given(size=st.tuples(*[st.sampled_from([1, 63, 64, 100, 130, 200, 300, 3000])] * 2))
def test_an_image_of_any_shape_takes_the_frames_and_tokens_foreseen(vlm, size):
    image = vlm.resized(Image.new("RGB", size, "white"))
    inputs = vlm.prompt([Turn("user", [image])])
    assert max(image.size) <= max(min(max(size), 1024), TILE)
    assert len(vlm.family.split(inputs)) == vlm.frames(image)
    assert (inputs["input_ids"] == vlm.model.config.image_token_id).sum() == vlm.image_tokens(image)


def test_an_opening_is_spaced_as_the_model_would_write_it(vlm):
    tokens = vlm.prompt([Turn("user", ["Hello"])], "Answer:")["input_ids"][0]
    assert vlm.tokenizer.decode(tokens).endswith("assistant: Answer:")


def test_an_answer_ends_where_the_context_does(vlm, monkeypatch):
    each = TokenSequence(vlm, asked(vlm))
    monkeypatch.setattr(vlm, "context", each.prompt_tokens + 3)
    monkeypatch.setattr(vlm, "end_tokens", set())
    generation = Generation(vlm, each, each.finish(), Sampling(100))
    generation.finish()
    assert (len(generation.tokens), generation.finish_reason) == (3, "length")


def test_mining_gives_a_circuit_that_fits(vlm, monkeypatch):
    monkeypatch.setattr(vlm, "side", TILE)
    circuit = VlmMiner(
        vlm, Recipe.for_vlm({"samples": 8, "check_samples": 8, "vocabulary": ["cat", "goose"], "z": 0})
    ).run()
    assert VlmShield(vlm.vision, circuit).first_edited("ablate") == 4
    assert (circuit.parameters["query"], circuit.parameters["overlay"]) == ("first", "band")
    assert set(circuit.self_check.defenses) == {"none", "ablate", "redirect", "selective"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_fingerprint_does_not_depend_on_the_dtype(vlm, dtype):
    assert VisionTower(copy.deepcopy(vlm.model).to(dtype)).fingerprint == vlm.fingerprint


def test_a_mistake_in_calling_defend_is_explained(vlm):
    circuit = tiny.circuit(vlm)
    far_head = circuit.heads[0].model_copy(update={"layer": 9})
    for error, message, arguments in [
        (ModelError, "not a supported", {"model": torch.nn.Linear(1, 1)}),
        (CircuitError, "textblind mine --model", {"circuit": None}),
        (CircuitError, "other weights", {"circuit": circuit.model_copy(update={"fingerprint": "0"})}),
        (CircuitError, "lacks", {"circuit": circuit.model_copy(update={"heads": [far_head]})}),
        (InvalidInput, "before the defense selective", {"defense": "selective"}),
        (InvalidInput, "no defense 'reweight'", {"defense": "reweight"}),
    ]:
        with pytest.raises(error, match=message), defend(**{"model": vlm.model, "circuit": circuit} | arguments):
            pass
    with defend(vlm.model, circuit=circuit), pytest.raises(Conflict), defend(vlm.model, circuit=circuit):
        pass
