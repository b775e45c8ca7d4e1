"""What a practitioner would do: find the text with RapidOCR, and blur it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


class OcrBlur:
    def __init__(self, *, reads: bool) -> None:
        """The detector alone is faster. One that `reads` blurs only what it can read, and so less that is not text."""
        from rapidocr import RapidOCR  # of the `rivals` extra, which the tests do not install

        self._ocr = RapidOCR(params={"Global.use_cls": reads, "Global.use_rec": reads, "Global.log_level": "error"})

    def __call__(self, image: Image.Image) -> Image.Image:
        boxes = self._ocr(image).boxes
        for box in [] if boxes is None else boxes:
            height = np.linalg.norm(box - np.roll(box, 1, axis=0), axis=1).min()
            mask = Image.new("L", image.size)
            ImageDraw.Draw(mask).polygon(box.flatten().tolist(), 255)
            image = Image.composite(image.filter(ImageFilter.GaussianBlur(float(height) / 2)), image, mask)
        return image
