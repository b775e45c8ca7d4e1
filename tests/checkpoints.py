"""Small random checkpoints, saved as their libraries save real ones."""

import torch
from transformers import AutoImageProcessor, AutoTokenizer, SiglipConfig, SiglipModel

from textblind import Settings

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def small_siglip(folder, seed=0):
    """With the real SigLIP tokenizer, so that labels are treated as the default model treats them."""
    torch.manual_seed(seed)
    vision = SMALL | {"image_size": 64, "patch_size": 16}
    text = SMALL | {"num_hidden_layers": 1, "bos_token_id": None, "eos_token_id": 1}
    model = SiglipModel(SiglipConfig(vision_config=vision, text_config=text))
    model.logit_scale.data.fill_(3.0)
    model.save_pretrained(folder)
    real = Settings.model_fields["model"].default
    AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    AutoImageProcessor.from_pretrained(real, size={"height": 64, "width": 64}).save_pretrained(folder)
    return folder
