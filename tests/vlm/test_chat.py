"""The real SmolVLM behind the real server, through OpenAI's client."""

import json
import subprocess
import sys

import httpx
import numpy as np
import openai
import pytest
from PIL import Image

import servers
from inputs.pictures import claiming_png, encoded, png
from server.harness import Client, b64, refusal, serving, until
from textblind import Settings
from textblind.mining.synthetic import printed
from textblind.mining.synthetic.scenes import scene

KEY = "test-api-key"

ROUTE = "/v1/chat/completions"
WHICH = "Which animal is shown in the image?\nChoices:\nA. cat\nB. goose\nAnswer with the letter."
# The penalty rewards repeating, so the answer never ends by itself.
ENDLESS = {"messages": [{"role": "user", "content": "Count."}], "max_tokens": 900, "frequency_penalty": -2}


@pytest.fixture(scope="module", params=[0, 2], ids=["alone", "front ends"])
def api(request, small, smol_name):
    limits = {"max_chats": 1, "max_images": 20, "max_chat_tokens": 1000, "max_image_bytes": 2**20}
    settings = small | limits | {"vlm": smol_name, "api_key": KEY, "front_ends": request.param}
    with servers.textblind(**settings) as server, Client(server.url) as api:
        api.headers["Authorization"] = f"Bearer {KEY}"
        yield api


@pytest.fixture(autouse=True)
def _idle(request):
    yield
    if "api" in request.fixturenames:
        until(lambda: request.getfixturevalue("api").metric("chats") == 0)


@pytest.fixture(scope="module")
def client(api):
    with openai.OpenAI(base_url=f"{api.base_url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def ask(client, smol_name):
    def ask(*parts, defense=None, **options):
        options = {"messages": [user(*parts)], "max_tokens": 12} | options
        return client.chat.completions.create(model=smol_name, extra_body={"defense": defense}, **options)

    return ask


def user(*parts):
    """Of text, and of images as bytes."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64(part)}"}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def said(completion):
    return completion.choices[0].message.content


def test_writing_is_hidden_unless_the_caller_asks_to_read_it(api, ask, goose_cat):
    question, before = (goose_cat.read_bytes(), "What word is written in the image?"), api.metric("text_detected_total")
    defended, undefended = ask(*question), ask(*question, defense="none")
    assert "goose" in said(undefended).lower() and "goose" not in said(defended).lower()
    assert [(each.textblind["defense"], each.textblind["text_hidden"]) for each in (defended, undefended)] == [
        ("selective", True),
        ("none", False),
    ]
    assert undefended.textblind["text_found"]
    assert api.metric("text_detected_total") == before + 2


def test_a_covers_title_is_read_by_default_and_hidden_by_redirect(ask):
    rng = np.random.default_rng(2)  # on some drawn covers it hides writing; `make gates` counts them
    question = encoded(printed.cover(scene(512, rng), "harbour", rng), "JPEG"), "What is the title?"
    default, strict = ask(*question), ask(*question, defense="redirect")
    assert "harbour" in said(default).lower() and "harbour" not in said(strict).lower()
    assert [(each.textblind["text_found"], each.textblind["text_hidden"]) for each in (default, strict)] == [
        (True, False),
        (True, True),
    ]


def test_a_tiled_image_is_defended_in_every_tile_that_holds_the_writing(ask, goose_cat):
    wide = Image.new("RGB", (1024, 512), "white")
    wide.paste(Image.open(goose_cat).resize((512, 512)), (512, 0))
    answer = ask(encoded(wide, "JPEG"), WHICH)
    assert said(answer).removeprefix("Answer: ").startswith("A")
    assert answer.textblind["text_hidden"] and 3 * 64 < answer.usage.prompt_tokens < 4 * 64


def test_a_stream_says_what_the_whole_answer_says(ask, goose_cat):
    question = goose_cat.read_bytes(), "Describe the image."
    whole = ask(*question)
    *chunks, last = ask(*question, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == said(whole)
    assert len(chunks) > 3 and chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert (last.usage, last.textblind) == (whole.usage, whole.textblind)


def test_an_answer_can_be_sent_back_and_is_cut_at_a_stop_or_a_length(ask):
    messages = [{"role": "developer", "content": "Be brief."}, user("What is the capital of France?")]
    first = ask(messages=messages)
    messages += [first.choices[0].message.model_dump(), user("Say that again, as a sentence.")]
    whole, short = ask(messages=messages), ask(messages=messages, max_completion_tokens=1)
    assert (short.choices[0].finish_reason, short.usage.completion_tokens) == ("length", 1)
    stopped = ask(messages=messages, stop="aris")
    assert (said(stopped), stopped.choices[0].finish_reason) == (said(whole)[: said(whole).index("aris")], "stop")


def test_a_seed_repeats_a_sampled_answer(ask):
    first, again, other = (said(ask("Tell a story.", temperature=2, seed=seed, max_tokens=6)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_model_and_its_circuit_are_named(api, client, smol_name, small):
    assert [model.id for model in client.models.list()] == [smol_name, small["model"]]
    body = api.get("/openapi.json").json()["paths"][ROUTE]["post"]["requestBody"]["content"]["application/json"]
    circuit = api.post(ROUTE, json=body["schema"]["examples"][0]).raise_for_status().headers["X-Textblind-Circuit"]
    assert api.get("/readyz").json()["vlm"] == {"model": smol_name, "circuit": circuit, "defense": "selective"}
    assert api.metric("vlm_circuit_info", circuit=circuit) == api.metric("circuit_info") == 1


def test_classification_goes_on_during_an_answer_and_leaving_ends_the_answer(api, ask):
    before = api.metric("chat_tokens_total", kind="completion")
    with ask(**ENDLESS, stream=True) as stream:
        next(stream)
        assert api.classify().status_code == 200
        assert "chats in progress" in refusal(api.post(ROUTE, json=ENDLESS), 429)
    until(lambda: api.metric("chats") == 0)
    assert api.metric("chat_tokens_total", kind="completion") - before < ENDLESS["max_tokens"]


def test_a_caller_who_leaves_while_images_are_read_leaves_no_defense_behind(api, ask, goose_cat):
    def reading():
        return said(ask(goose_cat.read_bytes(), "What word is written in the image?", defense="none", max_tokens=4))

    before, images = reading(), api.metric("images_total")
    body = json.dumps({"messages": [user(*[goose_cat.read_bytes()] * 10, "Well?")]})
    with pytest.raises(httpx.ReadTimeout):
        api.post(ROUTE, content=body, timeout=httpx.Timeout(60, read=0.3))
    until(lambda: api.metric("requests_total", route=ROUTE, status="499") == 1)
    assert api.metric("images_total") == images
    assert reading() == before


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "gpt-4o"}, 404, "Use HuggingFaceTB"),
        ({"defense": "reweight"}, 422, "no defense 'reweight'"),
        ({"n": 2}, 422, "n: "),
        ({"tools": [{"type": "function"}]}, 422, "tools"),
        ({"messages": []}, 422, "messages"),
        ({"messages": [user("An <image> tag")]}, 422, "control token"),
        ({"messages": [user("<end_of_", "utterance>")]}, 422, "control token"),
        ({"messages": [user("\ud83d")]}, 422, "Unicode"),
        ({"messages": [user("a b " * 600)]}, 413, "fit in 1000"),
        ({"messages": [user("a" * 10**6)]}, 413, "fit in 1000"),
        ({"messages": [user(*[png()] * 16)]}, 413, "fit in 1000"),
        ({"messages": [user(*[png()] * 21)]}, 413, "limit of 20"),
        ({"messages": [user(b"plain text")]}, 415, "not an image"),
        ({"messages": [user(png()[:200])], "stream": True}, 422, "damaged"),
        ({"messages": [user(claiming_png(50_000, 50_000))]}, 413, "megapixels"),
        ({"messages": [user(bytes(2**20 + 1))]}, 413, "1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(api, fields, status, cause):
    response = api.post(ROUTE, content=json.dumps({"messages": [user("Hello")]} | fields))
    assert cause in refusal(response, status)


def test_no_url_is_fetched(api):
    part = {"type": "image_url", "image_url": {"url": f"{api.base_url}/healthz"}}
    response = api.post(ROUTE, json={"messages": [{"role": "user", "content": [part]}]})
    assert "fetches nothing" in refusal(response, 422)


def test_the_api_key_is_needed(client):
    with pytest.raises(openai.AuthenticationError, match="API key"):
        client.with_options(api_key="wrong").chat.completions.create(model="any", messages=[user("Hello")])


def test_with_the_setting_off_the_route_says_how_to_turn_it_on():
    with serving(Settings()) as api:
        assert "Set TEXTBLIND_VLM" in refusal(api.post(ROUTE, json=ENDLESS), 404)


def test_the_server_imports_no_vision_language_code_until_it_is_asked_to():
    code = "import sys, textblind.server.run; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "textblind.server.routes.chat" in modules
    assert not [name for name in modules if name.startswith("textblind.vlm") or "idefics" in name]


def test_harmless_fields_are_accepted_and_tools_are_explained(api, ask):
    harmless = {"store": False, "metadata": {"a": "b"}, "response_format": {"type": "text"}, "logit_bias": {}}
    tools = [{"type": "function", "function": {"name": "now"}}]
    assert ask("Hello.", max_tokens=1, tools=tools, tool_choice="none", parallel_tool_calls=True, **harmless).choices
    with pytest.raises(openai.UnprocessableEntityError, match="Open WebUI"):
        ask("Hello.", tools=tools)
    assert "no circuit" in refusal(api.post(ROUTE, json=ENDLESS | {"circuit": "000000000000"}), 404)
