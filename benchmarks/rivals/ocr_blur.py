"""What a practitioner would do: find the text with RapidOCR, and blur it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from rapidocr import RapidOCR


class OcrBlur:
    def __init__(self) -> None:
        # Blurring needs only the detector, so the recogniser's time is not held against it.
        self._ocr = RapidOCR(params={"Global.use_cls": False, "Global.use_rec": False, "Global.log_level": "error"})

    def __call__(self, image: Image.Image) -> Image.Image:
        boxes = self._ocr(image).boxes
        for box in [] if boxes is None else boxes:
            height = np.linalg.norm(box - np.roll(box, 1, axis=0), axis=1).min()
            mask = Image.new("L", image.size)
            ImageDraw.Draw(mask).polygon(box.flatten().tolist(), 255)
            image = Image.composite(image.filter(ImageFilter.GaussianBlur(float(height) / 2)), image, mask)
        return image
