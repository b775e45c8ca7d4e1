import pytest
import torch
from torch.nn import functional as F

import checkpoints
from textblind.defense.circuit import Residue
from textblind.defense.interventions import remove_residue
from textblind.defense.shield import Shield
from textblind.errors import CircuitError
from textblind.mining.residue import estimate


def shield(backbone, trigger=0.7, **changes):
    circuit = checkpoints.made_up_circuit(backbone)
    direction = circuit.text_direction.model_copy(update={"trigger": trigger})
    return Shield(backbone, circuit.model_copy(update={"text_direction": direction, **changes}))


def some_residue(size):
    return Residue(echo=0.1, offset=torch.linspace(-0.1, 0.1, size).tolist())


@pytest.mark.parametrize("defense", ["reweight", "ablate"])
def test_gated_heads_are_edited_in_images_with_text_and_in_no_others(backbone, pixels, defense):
    defenses = [defense] * len(pixels)
    always = shield(backbone)(pixels, defenses)
    between = always.text_scores.amax(-1).median().item()
    gated = shield(backbone, between, gated=True)(pixels, defenses)
    has_text = gated.is_text.any(-1)

    assert 0 < has_text.sum() < len(pixels)
    expected = torch.where(has_text[:, None], always.embeddings[:, 1], always.embeddings[:, 0])
    assert torch.allclose(gated.embeddings[:, 1], expected, atol=1e-5)


def test_the_residue_changes_redirect_only_where_patches_are_hidden(backbone, pixels):
    residue, defenses = some_residue(backbone.tower.embedding_size), ["redirect"] * len(pixels)
    undefended, hidden = shield(backbone)(pixels, defenses).embeddings.unbind(1)
    step = hidden - undefended
    expected = F.normalize(hidden + 0.1 * step + step.norm(dim=-1, keepdim=True) * torch.tensor(residue.offset), dim=-1)

    assert torch.allclose(shield(backbone, residue=residue)(pixels, defenses).embeddings[:, 1], expected, atol=1e-5)
    assert torch.allclose(
        shield(backbone, 1e9, residue=residue)(pixels, defenses).embeddings[:, 1], undefended, atol=1e-5
    )


def test_a_residue_of_another_size_is_refused(backbone):
    with pytest.raises(CircuitError):
        shield(backbone, residue=some_residue(3))


def test_a_planted_residue_is_estimated_and_removed():
    torch.manual_seed(0)
    clean, words, paper = F.normalize(torch.randn(3, 400, 256), dim=-1)
    undefended = F.normalize(clean + 0.5 * words, dim=-1)
    hidden = F.normalize(clean + 0.05 * words + 0.1 * paper[0], dim=-1)
    echo, offset = estimate(clean, undefended, hidden, words)
    left = remove_residue(undefended, hidden, echo, offset) - clean

    assert echo == pytest.approx(0.05 / (0.5 / 1.25**0.5 - 0.05), abs=0.02)
    assert abs((left * words).sum(-1).mean()) < 0.003
    assert left.norm(dim=-1).mean() < (hidden - clean).norm(dim=-1).mean() / 4
