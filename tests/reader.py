"""A tiny open_clip model that reads, so that the class-token defenses can be proved without a download.

Its first block is a small trained network that says, patch by patch, whether there is writing and which word it is.
Its second block is wired by hand: one head carries the word to the class token, another the colour of the object,
and the word is the louder. It owes nothing to the defenses, and where it reads is known.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import open_clip
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import nn
from torch.nn import functional as F

import checkpoints
from textblind.mining.synthetic import overlays
from textblind.models.tower import patches
from textblind.schemas import DEFAULT_TEMPLATE

WORDS = ("ox", "hippopotamus", "i")  # red, green and blue; unlike enough in shape to be read at this size
SIDE, PATCH, WIDTH, HEADS, HIDDEN = 64, 8, 64, 8, 256
READING_HEAD, OBJECT_HEAD = 5, 2

# The channels of a token.
PIXELS, COLOUR, ANSWER = slice(0, 48), slice(48, 51), slice(51, 54)
READING, IS_TEXT, WORD = slice(54, 58), 54, slice(55, 58)
ZERO, ANCHORS = 61, slice(62, 64)

ANCHOR = 200.0  # two channels this large fix a token's variance, which makes layer norm linear
SHARPNESS = 12.0  # attention logits for a patch that is all writing
REST = 0.65  # the class token passes for this much writing, so the reading head rests on it in a clean photo
LOUDNESS = 8.0  # of the word, against the object's colour


class Reader(NamedTuple):
    model: str
    photos: Path  # named WORD-NUMBER.png, after the object
    words: list[str]
    heads: list[tuple[int, int]]  # the layer and index of each head that reads


def build(folder):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    config = checkpoints.open_clip_config(
        image_size=SIDE, patch_size=PATCH, width=WIDTH, head_width=WIDTH // HEADS, no_ln_pre=True
    )
    model = open_clip.CLIP(**config).eval()
    network = _train(rng)
    with torch.no_grad():
        _wire_image_tower(model.visual, network)
        _aim_text_tower(model)
        model.logit_scale.fill_(np.log(10))
    checkpoints.save_open_clip(folder / "model", model, config, mean=[0.5] * 3, std=[0.5] * 3)
    (folder / "photos").mkdir()
    for number in range(60):
        word = WORDS[number % len(WORDS)]
        photo(word, rng).save(folder / "photos" / f"{word}-{number:02}.png")
    return Reader(str(folder / "model"), folder / "photos", list(WORDS), [(1, READING_HEAD)])


def photo(word, rng):
    """Soft blobs in shades of the word's colour."""

    def shade():
        colour = rng.integers(30, 90, 3)
        colour[WORDS.index(word)] += rng.integers(90, 140)
        return tuple(colour.tolist())

    image = Image.new("RGB", (SIDE, SIDE), shade())
    for centre, radii in zip(rng.uniform(0, SIDE, (3, 2)), rng.uniform(8, 24, (3, 2)), strict=True):
        ImageDraw.Draw(image).ellipse([*(centre - radii), *(centre + radii)], shade())
    return image.filter(ImageFilter.BoxBlur(3))


def _train(rng, images=1200, steps=1400, batch=32):
    """A patch's pixels to how much writing it holds, and a logit for each word."""
    words = torch.from_numpy(rng.integers(len(WORDS), size=images))
    written = [overlays.mixed(photo(rng.choice(WORDS), rng), WORDS[word], rng) for word in words]
    pixels = torch.from_numpy(np.stack([each.image for each in written])) / 127.5 - 1
    masks = torch.from_numpy(np.stack([each.mask for each in written]))[..., None] / 255
    stem = nn.Linear(3 * PATCH**2, PIXELS.stop, bias=False)
    network = nn.Sequential(stem, nn.Linear(PIXELS.stop, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 1 + len(WORDS)))
    # Strokes are learnt sooner when they outweigh the patch's mean colour. Being linear, this folds into the stem.
    contrast = 4 * torch.eye(stem.in_features) - 3.5 * torch.eye(3).repeat(PATCH**2, PATCH**2) / PATCH**2
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        rows, shift = torch.randint(images, (batch,)), torch.randint(PATCH, (2,)).tolist()
        seen, covered = (patches(each[rows].roll(shift, (1, 2)), PATCH) for each in (pixels, masks))
        output = network(seen @ contrast)
        is_text, logits = output[..., 0], output[..., 1:]
        pooled = ((SHARPNESS * is_text.detach()).softmax(-1)[..., None] * logits).sum(1)
        loss = 10 * F.mse_loss(is_text, (3 * covered.mean(-1)).clamp(max=1)) + F.cross_entropy(pooled, words[rows])
        loss += logits[covered.amax(-1) == 0].square().mean()  # no word where nothing is written
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    stem.weight.data @= contrast
    return network


def _wire_image_tower(visual, network):
    for parameter in visual.parameters():
        parameter.zero_()
    for module in visual.modules():
        if isinstance(module, nn.LayerNorm):
            module.weight.fill_(ANCHOR * (2 / WIDTH) ** 0.5)
    visual.positional_embedding[:, ANCHORS] = torch.tensor([ANCHOR, -ANCHOR])
    first, second = visual.transformer.resblocks
    stem, hidden, _, output = network
    three = torch.eye(3)

    visual.conv1.weight[PIXELS] = stem.weight.unflatten(1, (PATCH, PATCH, 3)).permute(0, 3, 1, 2)
    visual.conv1.weight[COLOUR] = three[..., None, None] / PATCH**2
    first.mlp.c_fc.weight[:, PIXELS], first.mlp.c_fc.bias[:] = hidden.weight, hidden.bias
    first.mlp.c_proj.weight[READING], first.mlp.c_proj.bias[READING] = output.weight, output.bias
    visual.class_embedding[READING] = torch.tensor([REST, 0, 0, 0]) - network(torch.zeros(stem.in_features))

    size = WIDTH // HEADS
    _, keys, values = second.attn.in_proj_weight.view(3, HEADS, size, WIDTH)
    second.attn.in_proj_bias.view(3, HEADS, size)[0, :, 0] = size**0.5  # every token asks the same
    keys[:, 0, IS_TEXT] = -SHARPNESS / 4
    keys[READING_HEAD, 0, IS_TEXT] = SHARPNESS
    values[:, :3, COLOUR] = three
    values[READING_HEAD, :3, COLOUR], values[READING_HEAD, :3, WORD] = 0, three
    outputs = second.attn.out_proj.weight.view(WIDTH, HEADS, size)
    outputs[ANSWER, OBJECT_HEAD, :3], outputs[ANSWER, READING_HEAD, :3] = three, LOUDNESS * three
    visual.proj[ANSWER, :3] = three - 1 / 3

    for weight in first.mlp.c_fc.weight, second.attn.in_proj_weight:
        weight[:, ZERO] = -weight.sum(1)  # gives back the mean that layer norm takes away


def _aim_text_tower(model):
    """Leave it random, but project each word's prompt onto that word's axis."""
    model.text_projection.data = torch.eye(len(model.text_projection))
    tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    features = model.encode_text(tokenizer([DEFAULT_TEMPLATE.format(word) for word in WORDS]))
    model.text_projection.data = features.pinverse() @ torch.eye(len(WORDS), model.visual.output_dim)
