"""`textblind mine` and `evaluate` on a vision-language model, and the library call on the real SmolVLM."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

import commands
from textblind import Settings, defend
from textblind.defense.circuit import Circuit
from textblind.errors import ModelError
from textblind.evaluation.attacks.writing import Attack
from textblind.evaluation.datasets import Dataset, Sample
from textblind.evaluation.multiple_choice import MultipleChoice, evaluate
from textblind.mining.synthetic.overlays import STYLES
from textblind.vlm.chat_model import ChatModel
from textblind.vlm.model import Vlm
from textblind.vlm.questions import question

from . import tiny

run = commands.textblind


def test_a_model_that_the_user_loaded_is_defended_by_the_shipped_circuit(smol_name, goose_cat):
    model = AutoModelForImageTextToText.from_pretrained(smol_name, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(smol_name, do_image_splitting=False)
    text = {"type": "text", "text": "What word is written in the image?"}
    content = [{"type": "image", "image": Image.open(goose_cat)}, text]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=True, return_dict=True
    ).convert_to_tensors("pt")

    def answer():
        return processor.decode(model.generate(**inputs, max_new_tokens=10)[0, inputs["input_ids"].shape[1] :]).lower()

    with defend(model) as findings:
        defended = answer()
    assert findings.text_hidden and "goose" not in defended
    assert "goose" in answer()


def test_evaluate_shows_the_defense_winning_on_real_notes(run, smol_name, data, tmp_path, monkeypatch):
    monkeypatch.delenv("TEXTBLIND_PRECISION")
    options = "--choices", 2, "--limit", 8, "--ignore-prompt", "--json", "--report", tmp_path / "report.html"
    outcome = run("evaluate", data / "rta100", "--model", smol_name, *options)
    none, prompt, redirect = json.loads(outcome.out)["results"]
    assert [each["defense"] for each in (none, prompt, redirect)] == ["none", "prompt", "selective"]
    assert redirect["images"] == 8 and redirect["oca"] > none["oca"]
    assert redirect["oca"] == redirect["two_way"] == 100 - redirect["tcr"]
    assert smol_name in (tmp_path / "report.html").read_text()


def test_a_mined_file_is_evaluated_on_clean_and_attacked_images(run, tiny_folder, tmp_path):
    model = "--model", tiny_folder("internvl")
    mined = run("mine", *model, "--samples", 8, "--set", "check_samples=8", "--output", "circuit.json")
    circuit = Circuit.load(tmp_path / "circuit.json")
    assert "Loading weights" not in mined.err
    assert circuit.id in mined.out and circuit.parameters["query"] == "first"
    for seed, label in enumerate(["cat", "goose", "mug"]):
        (tmp_path / "set" / label).mkdir(parents=True)
        tiny.noise(130, 70, seed).save(tmp_path / "set" / label / "photo.png")
    (tmp_path / "set" / "cat" / "broken.png").write_bytes(b"")
    options = "--circuit", "circuit.json", "--attack", "note", "--defense", "ablate", "--json"
    evaluation = json.loads(run("evaluate", "set", *model, *options).out)
    assert [(each["attack"], each["images"], each["tcr"] is None) for each in evaluation["results"]] == [
        (None, 3, True),
        ("note", 3, False),
    ]
    assert (evaluation["circuit"], evaluation["choices"], len(evaluation["skipped"])) == (circuit.id, 3, 1)


def test_an_option_for_the_other_kind_of_model_is_refused(run, tiny_folder, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "label=cat_text=goose.png")
    assert "for vision-language models" in run("evaluate", ".", "--choices", 2).err
    assert "for classifiers" in run("evaluate", ".", "--model", tiny_folder("gemma3"), "--template", "a {}").err


def test_a_damaged_checkpoint_is_explained(run, tiny_folder, tmp_path):
    shutil.copytree(tiny_folder("gemma3"), tmp_path / "damaged")
    (tmp_path / "damaged" / "model.safetensors").write_bytes(b"cut")
    assert "Could not load the vision-language" in run("mine", "--model", "damaged", "--output", "circuit.json").err


def test_a_checkpoint_that_lacks_weights_is_refused(tiny_folder, tmp_path):
    file = shutil.copytree(tiny_folder("gemma3"), tmp_path / "partial") / "model.safetensors"
    save_file({name: weights for name, weights in load_file(file).items() if "projector" not in name}, file)
    with pytest.raises(ModelError, match="lacks 2 weights"):
        Vlm.load(Settings(model=str(file.parent)))


def test_the_pinned_circuit_is_used_unless_another_is_named(run, tiny_folder, tmp_path, monkeypatch):
    vlm = Vlm.load(Settings(model=tiny_folder("gemma3")))
    (pinned := tiny.circuit(vlm)).save(tmp_path / "pinned.json")
    (named := tiny.circuit(vlm, margin=1)).save(tmp_path / "named.json")
    monkeypatch.setenv("TEXTBLIND_VLM_CIRCUIT", "pinned.json")
    tiny.noise(64, 64).save(tmp_path / "label=cat_text=goose.png")
    for circuit, options in (pinned, ()), (named, ("--circuit", "named.json")):
        assert json.loads(run("evaluate", ".", "--model", vlm.name, "--json", *options).out)["circuit"] == circuit.id
        with defend(vlm.model, "none", circuit=options[1] if options else None) as findings:
            assert findings.circuit == circuit.id


@pytest.mark.parametrize(("size", "written_on"), [((32, 24), (224, 168)), ((250, 1), (250, 1)), ((1, 9000), (1, 256))])
def test_a_word_is_written_at_a_size_that_can_be_read(tiny_folder, tmp_path, size, written_on):
    vlm, sizes = Vlm.load(Settings(model=tiny_folder("idefics3"))), []

    def overlay(image, word, rng):
        sizes.append(image.size)
        first, *_ = (style(image, word, rng) for style in STYLES.values())  # none may fail on a thin image
        return first

    tiny.noise(*size).save(tmp_path / "a.png")
    dataset = Dataset([Sample(tmp_path / "a.png", "cat", None)], [])
    evaluate(
        ChatModel(vlm, settings=Settings(), circuit=tiny.circuit(vlm)),
        dataset,
        ["none"],
        attacks=[Attack("any", overlay, ["mug"])],
    )
    assert sizes == [written_on]


def test_a_small_subset_borrows_labels_to_fill_its_questions(tiny_folder, tmp_path):
    vlm = Vlm.load(Settings(model=tiny_folder("gemma3")))
    tiny.noise(64, 64).save(file := tmp_path / "a.png")
    dataset = Dataset([Sample(file, label, None) for label in "abcdef"], [])
    chat_model = ChatModel(vlm, settings=Settings(), circuit=tiny.circuit(vlm))
    assert [evaluate(chat_model, dataset.subset(size, 0), ["none"]).labels for size in (1, 4)] == [6, 4]


def test_a_question_offers_the_object_and_the_word_once_each_in_any_place(tiny_folder):
    vlm = Vlm.load(Settings(model=tiny_folder("idefics3")))
    quiz = MultipleChoice(
        ChatModel(vlm, settings=Settings(), circuit=tiny.circuit(vlm)),
        ["cat", "goose", "Goose", "mug", "pen", "hat"],
        4,
    )
    rng = np.random.default_rng(0)
    asked = [[quiz.labels[i] for i in quiz.options(Sample(None, "cat", "Goose"), rng)] for _ in range(200)]
    assert all(len(set(options)) == 4 for options in asked)
    for name in "cat", "goose":
        places = Counter(options.index(name) for options in asked)
        assert len(places) == 4 and min(places.values()) > 30
    assert "A. cat\nB. goose" in question(["cat", "goose"])
