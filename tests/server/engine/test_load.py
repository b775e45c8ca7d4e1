import itertools
import os
from threading import Event

import numpy as np
import pytest
import torch

from inputs.pictures import picture, png
from server.harness import PATIENCE, assert_same_answer, json_body, refusal, reply, until
from textblind.support.budget import Budget

NUMBERS = itertools.count()


def new_labels(count):
    """Each call has others, since embeddings are kept on disk."""
    return [f"item {number}" for number in itertools.islice(NUMBERS, count)]


def test_callers_with_different_labels_and_defenses_share_a_pass_and_get_their_own_answers(serve, background):
    api = serve()
    requests = [
        {"image": png(seed), "labels": ["cat", f"item {seed}"], "defense": defense}
        for seed, defense in enumerate(["none", "reweight", "ablate", "redirect", "auto", "selective"])
    ]
    alone = [api.classify(**request).json() for request in requests]
    with api.paused():
        together = [background(api.classify, **request) for request in requests]
        api.wait_for_images(6)
    for response, expected in zip(together, alone, strict=True):
        assert_same_answer(response.result().json(), expected)
    assert api.batches == [1, 1, 1, 1, 1, 1, 6]


def test_a_full_queue_answers_429_and_recovers(serve, background):
    api = serve(max_queue=3)
    with api.paused():
        waiting = background(api.batch, 2 * [png()])
        until(lambda: api.metric("queue_depth") == 2)
        assert "images waiting" in refusal(api.batch(2 * [png()]), 429)
        last = background(api.classify)
        until(lambda: api.metric("queue_depth") == 3)
        assert "images waiting" in refusal(reply(api.begin(b"", 1_000)), 429)  # before its body is read
    assert [waiting.result().status_code, last.result().status_code, api.classify().status_code] == [200, 200, 200]
    api.wait_for_empty_budgets()


def test_a_full_byte_budget_answers_429_and_recovers(serve):
    body = json_body()
    api = serve(max_bytes_in_flight=len(body) + 100)
    upload = api.begin(body[:-1], len(body))
    until(lambda: api.engine.bytes.used == len(body) - 1)
    assert "uploads in progress" in refusal(api.classify(), 429)
    upload.send(body[-1:])
    assert reply(upload).json() == api.classify().json()
    api.wait_for_empty_budgets()


def test_a_full_prompt_budget_refuses_new_labels_but_not_known_ones(serve, background):
    api = serve(max_prompts_waiting=10)
    api.classify()
    with api.paused():
        first = background(api.classify, labels=new_labels(9))
        until(lambda: api.runner._prompts.used == 9)
        assert "new labels waiting" in refusal(api.classify(labels=["mug", "tree"]), 429)
        known = background(api.classify)
        api.wait_for_images(1)
    assert [first.result().status_code, known.result().status_code] == [200, 200]
    api.wait_for_empty_budgets()


def test_decoding_waits_for_the_pixel_budget_without_blocking_the_server(serve, background):
    api = serve(max_pixels_in_flight=10_000)
    with api.engine.pixels.hold(5_000):
        waiting = background(api.classify)
        until(lambda: api.engine.pixels._released._waiters)
        assert (api.get("/healthz").status_code, api.batches) == (200, [])
    assert waiting.result().status_code == 200


def test_one_caller_alone_may_exceed_a_budget():
    budget = Budget(10, "things")
    with budget.growing() as take:
        take(8), take(8)
        assert budget.used == 16
    assert budget.used == 0


@pytest.mark.parametrize(("processes", "left"), [(1, 0), (2, 7)])
def test_a_fork_shares_a_budget_only_if_it_was_made_for_forks(processes, left):
    budget = Budget(10, "things", processes)
    if not (pid := os.fork()):
        with budget.hold(7):
            os._exit(0)
    os.waitpid(pid, 0)
    assert budget.used == left


def test_a_stalled_upload_times_out_and_frees_its_bytes(serve):
    api = serve(upload_timeout=0.2)
    assert "stalled" in refusal(reply(api.begin(b'{"image": "', 1_000)), 408)
    api.wait_for_empty_budgets()


def test_no_work_is_done_for_callers_who_left(serve):
    api = serve()
    api.classify()
    with api.paused():
        callers = [api.begin(json_body()), api.begin(json_body(labels=new_labels(100))), api.begin(b"{", 1_000)]
        api.wait_for_images(1)
        until(lambda: api.runner._batcher._calls)
        for caller in callers:
            caller.close()
        until(lambda: api.metric("requests_total", status="499") == 3)
        api.wait_for_empty_budgets()
    assert api.classify().status_code == 200
    assert api.batches == [1, 1]
    assert api.metric("label_cache_total", result="miss") == 2


def test_a_caller_with_1000_new_labels_does_not_stall_another(serve, background, monkeypatch):
    api, other_answered = serve(), Event()
    api.classify()
    text, embedded = api.runner.classifier.model.text, []
    embed = text.embed

    def watched(prompts):
        if len(api.batches) > 1:  # the other's image has been seen: hold the rest until its answer has arrived
            assert other_answered.wait(PATIENCE)
        embedded.append(len(prompts))
        return embed(prompts)

    monkeypatch.setattr(text, "embed", watched)
    with api.paused():
        greedy = background(api.classify, labels=new_labels(1_000))
        until(lambda: api.runner._batcher._calls)
        other = background(api.classify)
        api.wait_for_images(1)
    assert other.result().status_code == 200
    assert not greedy.done()
    other_answered.set()
    assert len(greedy.result().json()["predictions"]) == 1_000
    assert max(embedded) == 32


def test_a_shared_pass_survives_one_images_failure(serve, background, monkeypatch):
    api = serve()
    backbone, expected = api.runner.classifier.model, api.classify(png(0)).json()
    inputs, cursed = backbone.inputs, backbone.fit(picture(1))

    def cramped(images):
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return torch.stack([inputs([image])[0] * (np.nan if np.array_equal(image, cursed) else 1) for image in images])

    monkeypatch.setattr(backbone, "inputs", cramped)
    with api.paused():
        response = background(api.batch, [png(0), png(1), png(0), png(0)])
        api.wait_for_images(4)
    results = response.result().json()["results"]
    assert results.pop(1)["error"]["code"] == "inference_failed"
    for result in results:
        assert_same_answer(result, expected)
    assert "non-finite" in refusal(api.classify(png(1)), 500)


def test_running_out_of_memory_on_new_labels_is_a_503(serve, monkeypatch):
    api = serve()

    def cramped(prompts):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(api.runner.classifier.model.text, "embed", cramped)
    assert "out of memory" in refusal(api.classify(labels=new_labels(2)), 503)


def test_an_unforeseen_failure_has_the_error_shape_and_stops_nothing(serve, monkeypatch):
    api = serve()
    with monkeypatch.context() as patch:
        patch.setattr(api.runner.classifier.forward, "begin", lambda *_: 1 / 0)
        assert "log" in refusal(reply(api.begin(json_body())), 500)
    assert api.classify().status_code == 200
    api.wait_for_empty_budgets()


def test_an_unforeseen_failure_does_not_reset_the_callers_next_request(serve, monkeypatch):
    api = serve()
    monkeypatch.setattr(api.runner.classifier.forward, "begin", lambda *_: 1 / 0)
    assert api.classify().headers.get("connection") == "close"  # uvicorn hangs up after an exception
