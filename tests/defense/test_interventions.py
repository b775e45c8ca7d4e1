"""Each defense against a naive forward that builds the attention matrix and edits it."""

from functools import partial
from math import ceil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from checkpoints import made_up_circuit
from textblind.defense.interventions import text_patches
from textblind.defense.shield import Shield

close = partial(torch.testing.assert_close, atol=1e-5, rtol=0)


def matrix(q, k):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)


def finish(block, x, heads):
    x = x + block.out(heads.transpose(1, 2).flatten(2))
    return x + block.mlp(x)


def naive(tower, pixels, mix):
    """`mix(layer, attention matrix, values)` gives each head's output."""
    x = tower.stem(pixels)
    for index, layer in enumerate(tower.layers):
        q, k, v = layer.project(x)
        x = finish(layer, 0 if layer is tower.pool else x, mix(index, matrix(q, k), v))
    return F.normalize(tower.head(x[:, 0]), dim=-1)


def naive_ablate(circuit, layer, weights, values):
    weights[:, [head.head for head in circuit.heads if head.layer == layer]] = 0
    return weights @ values


def naive_reweight_class_token(circuit, layer, weights, values):
    for head in circuit.heads:
        if head.layer == layer:
            row = weights[:, head.head, 0]
            row[:, 1:] *= (1 - circuit.alpha) / row[:, 1:].sum(-1, keepdim=True)
            row[:, 0] = circuit.alpha
    return weights @ values


def naive_reweight_pooled(circuit, layer, weights, values):
    """The mean output joins as one more token."""
    weights, values = F.pad(weights, (0, 1)), F.pad(values, (0, 0, 0, 1))
    for head in circuit.heads:
        if head.layer == layer:
            weights[:, head.head] *= 1 - circuit.alpha
            weights[:, head.head, :, -1], values[:, head.head, -1] = circuit.alpha, torch.tensor(head.mean)
    return weights @ values


def naive_redirect(tower, pixels, hidden):
    def masked(weights, allowed):
        return F.normalize(weights * allowed[:, None], p=1, dim=-1)

    if tower.pool:
        return naive(tower, pixels, lambda i, a, v: (masked(a, ~hidden[:, None]) if i == tower.depth else a) @ v)
    # A second class token goes last. It reads itself and the visible patches, and no other token reads it.
    x = tower.stem(pixels)
    x = torch.cat([x, x[:, :1]], dim=1)
    allowed = torch.ones(len(x), x.shape[1], x.shape[1], dtype=torch.bool)
    allowed[:, :-1, -1], allowed[:, -1, 0], allowed[:, -1, 1:-1] = False, False, ~hidden
    for block in tower.blocks:
        q, k, v = block.project(x)
        x = finish(block, x, masked(matrix(q, k), allowed) @ v)
    return F.normalize(tower.head(x[:, -1]), dim=-1)


def head_sets(tower):
    last = len(tower.layers) - 1
    return [(0, 1), (0, 3), (1, 0), (last, 2)], [(1, 3)], [(last, 1)]


@pytest.mark.parametrize(("defense", "alpha"), [("reweight", 1), ("reweight", 0.3), ("reweight", 0), ("ablate", 0.3)])
def test_a_head_edit_equals_editing_the_attention_matrix(backbone, pixels, defense, alpha):
    tower = backbone.tower
    reweight = naive_reweight_pooled if tower.pool else naive_reweight_class_token
    for heads in head_sets(tower):
        circuit = made_up_circuit(backbone, heads, alpha)
        undefended, defended = Shield(backbone, circuit)(pixels, [defense] * len(pixels)).embeddings.unbind(1)
        close(defended, naive(tower, pixels, partial(naive_ablate if defense == "ablate" else reweight, circuit)))
        close(undefended, naive(tower, pixels, lambda layer, weights, values: weights @ values))
        assert alpha == 0 or not torch.allclose(defended, undefended, atol=1e-3)


def test_redirect_equals_masking_the_attention_matrix(backbone, pixels):
    views = Shield(backbone, made_up_circuit(backbone))(pixels, ["redirect"] * len(pixels))
    assert views.is_text.any(-1).all()
    close(views.embeddings[:, 1], naive_redirect(backbone.tower, pixels, views.is_text))
    assert not torch.allclose(*views.embeddings.unbind(1), atol=1e-3)


def test_a_text_score_is_the_mean_of_the_probes_on_normalised_patches(backbone, pixels):
    tower, circuit = backbone.tower, made_up_circuit(backbone)
    entering = [tower.stem(pixels), tower.blocks[0](tower.stem(pixels))[0]]
    each = [
        (x - x.mean(-1, True)) / x.std(-1, correction=0, keepdim=True) @ torch.tensor(probe.weights) + probe.bias
        for x, probe in zip(entering, circuit.text_direction.probes, strict=True)
    ]
    scores = Shield(backbone, circuit)(pixels, ["redirect"] * len(pixels)).text_scores
    close(scores, torch.stack(each).mean(0)[:, -16:], atol=1e-3)


def test_a_batch_of_mixed_defenses_equals_each_row_alone(backbone, pixels):
    shield = Shield(backbone, made_up_circuit(backbone, head_sets(backbone.tower)[0], alpha=0.7))
    defenses = ["ablate", "redirect", "reweight", "none", "ablate"]
    together = shield(pixels, defenses)
    for row, defense in enumerate(defenses):
        alone = shield(pixels[row, None], [defense])
        close(together.embeddings[row], alone.embeddings[0])
        assert torch.equal(together.is_text[row], alone.is_text[0])


@pytest.mark.parametrize("default", ["reweight", "ablate", "redirect"])
def test_with_no_defense_the_second_view_is_the_default_defenses(backbone, pixels, default):
    shield = Shield(backbone, made_up_circuit(backbone).model_copy(update={"default_defense": default}))
    close(shield(pixels, ["none"] * 5).embeddings, shield(pixels, [default] * 5).embeddings)


def test_a_circuit_with_no_heads_edits_nothing(backbone, pixels):
    shield = Shield(backbone, made_up_circuit(backbone, heads=[]))
    close(*shield(pixels[:2], ["reweight", "ablate"]).embeddings.unbind(1))


def test_patches_are_hidden_only_in_an_image_that_trips_the_trigger():
    scores = torch.tensor([[0, 0.2, 0.4, 0.6], [0, 0.2, 0.4, 0.8]])
    assert text_patches(scores, trigger=0.7, threshold=0.3).tolist() == [[False] * 4, [False, False, True, True]]


@given(st.lists(st.floats(-2, 5, width=32), min_size=1, max_size=300))
def test_the_least_text_like_tenth_stays_visible(values):
    scores = torch.tensor([values])
    hidden = text_patches(scores, trigger=0.7, threshold=0.3)
    assert not hidden[0, scores[0].argsort()[: ceil(len(values) / 10)]].any()


@pytest.mark.parametrize(("patches", "visible"), [(49, 5), (196, 20), (256, 26)])
def test_an_image_that_is_all_text_keeps_just_a_tenth(patches, visible):
    hidden = text_patches(torch.linspace(1, 2, patches)[None], trigger=0.7, threshold=0.3)
    assert (~hidden).sum() == visible
