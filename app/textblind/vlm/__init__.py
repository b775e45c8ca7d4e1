"""The same defenses on vision-language models, which keep their own transformers forward.

A frame is what a vision tower attends within: one tile, or in Qwen3-VL one whole image. Shapes as in `models.tower`,
and N for the tokens of all the frames of one pass, in the tower's own order.
"""
