"""The server that anyone would write around open_clip, for gpu.py to beat: `plain_server.py FOLDER DEVICE PORT`."""

import base64
import io
import sys
from functools import cache

import open_clip
import torch
import uvicorn
from fastapi import Body, FastAPI
from PIL import Image

folder, device, port = sys.argv[1:]
dtype = torch.bfloat16 if device.startswith("cuda") else torch.float32
model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
model, tokenize, app = model.eval().to(device, dtype), open_clip.get_tokenizer(f"local-dir:{folder}"), FastAPI()


@cache
def vectors(labels: tuple[str, ...]) -> torch.Tensor:
    return model.encode_text(tokenize(list(labels)).to(device), normalize=True)


@app.post("/classify")
def classify(image: str = Body(), labels: tuple[str, ...] = Body()) -> list[float]:
    pixels = transform(Image.open(io.BytesIO(base64.b64decode(image))))[None].to(device, dtype)
    with torch.inference_mode():
        return (100 * model.encode_image(pixels, normalize=True) @ vectors(labels).T).softmax(-1)[0].tolist()


uvicorn.run(app, port=int(port), access_log=False)
