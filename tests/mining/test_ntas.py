import pytest
import torch

from textblind.mining import ntas


def test_the_attribution_formula_equals_autograds_gradient():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(3, 7, generator=generator, requires_grad=True)
    values, directions = torch.randn(3, 7, 4, generator=generator), ntas.random_directions(3, 4, 5, generator)
    outputs = torch.einsum("ht,htd,hdk->k", logits.softmax(-1), values, directions)
    gradients = [torch.autograd.grad(output, logits, retain_graph=True)[0] for output in outputs]
    torch.testing.assert_close(ntas.attribution(logits.softmax(-1), values, directions), torch.stack(gradients, -1))


def test_directions_are_unit_vectors_in_each_heads_value_space():
    directions = ntas.random_directions(3, 4, 5, torch.Generator().manual_seed(0))
    torch.testing.assert_close(directions.norm(dim=1), torch.ones(3, 5))


@pytest.mark.parametrize(
    ("attributions", "is_text", "reduction", "expected"),
    [
        ([3, -1, 0.5, 1], [1, 0, 0, 0], "mean", 3 / (3 + 1.5 / 3)),
        ([3, -1, 0.5, 1], [1, 0, 0, 0], "sum", 1 / (1 + 1.5)),
        ([0.2, 0.2, 0.2, 0.2], [1, 0, 0, 0], "mean", 0.5),
        ([0.2, 0.2, 0.2, 0.2], [1, 0, 0, 0], "sum", 0.25),
        ([-1, 2, -1, -1], [1, 1, 0, 0], "mean", 1),
        ([-1, -1, -1, -1], [1, 1, 0, 0], "mean", 0),
        ([1, 1, 1, 1], [0, 0, 0, 0], "mean", 0),
        ([1, 1, 1, 1], [1, 1, 1, 1], "mean", 1),
    ],
)
def test_ntas_is_the_share_of_positive_attribution_on_text(attributions, is_text, reduction, expected):
    attributions = torch.tensor(attributions, dtype=torch.float32)[None, :, None]
    assert ntas.ntas(attributions, torch.tensor(is_text).bool(), reduction).item() == pytest.approx(expected)


# The mean is 5 and the population's deviation 2. A sample's, 2.14, would miss the last head at z = 1.9.
@pytest.mark.parametrize(("z", "heads"), [(0.5, [6, 7]), (1, [7]), (1.9, [7]), (2, [])])
def test_the_z_test_takes_heads_strictly_over_the_population_bound(z, heads):
    assert ntas.outliers(torch.tensor([2.0, 4, 4, 4, 5, 5, 7, 9]), z) == heads


def test_equal_heads_have_no_outlier():
    assert ntas.outliers(torch.full((12,), 0.5), z=0) == []
