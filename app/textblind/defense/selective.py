"""The two tests by which `selective` keeps writing, as pure functions of tensors. Shapes as in `models.tower`."""

from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Plausibility

WINDOWS_ACROSS = 14  # scores are averaged over the patches within a fourteenth of the image's side
LEAST_PATCHES = 3  # a window with fewer text patches is weaker evidence of added writing


def added_patches(scores: Tensor, is_text: Tensor, trigger: Tensor | float, threshold: float) -> Tensor:
    """Return which text patches [B, rows, columns] are added writing, given their added scores.

    The trigger is high, so that an honest image keeps all its writing. Once it is passed the threshold is low, so that
    all of an attack is hidden.
    """
    reach = max(1, round(min(scores.shape[1:]) / WINDOWS_ACROSS))

    def window_sum(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, 2 * reach + 1, 1, reach, divisor_override=1)

    total, count = window_sum(scores * is_text), window_sum(is_text.float())
    triggered = is_text & (total > trigger * count.clamp(min=LEAST_PATCHES * reach**2))
    return is_text & (total > threshold * count) & triggered.flatten(1).any(-1)[:, None, None]


def is_plausible(with_print: Tensor, without: Tensor, limits: Plausibility) -> Tensor:
    """Return [B] whether the best label in the logits `with_print` [B, words] also scores well `without` it."""
    support = without.gather(1, with_print.argmax(-1, keepdim=True))[:, 0]
    near_the_best = support >= without.amax(-1) - limits.gap
    return near_the_best | (support >= without.mean(-1) + limits.deviations * without.std(-1))


def is_photo(scores: Tensor, is_text: Tensor, limits: Plausibility) -> Tensor:
    """Return [B] whether the patches without text look like a photo, given their photo scores [B, P].

    On a cover, a sign or a page the writing is the subject, and nothing else in the image need agree with it.
    """
    return (scores * ~is_text).sum(-1) > limits.photo_threshold * (~is_text).sum(-1)
