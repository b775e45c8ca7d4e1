"""The bare image tower in other runtimes, each set up for throughput as its makers advise. Needs the `peers` extra.

They get ready tensors: no decoding, HTTP or defense. Converted models are kept in the user's cache folder.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from transformers import AutoImageProcessor, AutoModel

from common import CAT, data
from textblind import Settings
from textblind.inputs.folders import pictures_in
from textblind.inputs.images import decode
from textblind.models.runtime.torch_internals import onednn_has_bf16
from textblind.support.threads import map_ahead

os.environ |= dict.fromkeys(["OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI", "ORT_DISABLE_TELEMETRY"], "1")  # or they call home

NAMES = "OpenVINO", "OpenVINO int8", "ONNX Runtime int8"
CALIBRATION_PHOTOS = 64

Embed = Callable[[Iterable[np.ndarray]], np.ndarray]  # images [1, 3, side, side] to embeddings [N, E]


class Pooled(torch.nn.Module):
    def __init__(self, model: str) -> None:
        super().__init__()
        self.tower = AutoModel.from_pretrained(model).vision_model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.tower(pixels).pooler_output


def inputs(model: str, files: Iterable[Path]) -> Iterator[np.ndarray]:
    processor, settings = AutoImageProcessor.from_pretrained(model), Settings()
    return (processor(decode(file, settings), return_tensors="pt").pixel_values.numpy() for file in files)


def exported(model: str) -> torch.export.ExportedProgram:
    return torch.export.export(Pooled(model).eval(), (torch.from_numpy(next(inputs(model, [CAT]))),))


def load(name: str, model: str) -> Embed:
    folder = user_cache_path("textblind-benchmarks") / model.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    return onnx_runtime(model, folder) if name.startswith("ONNX") else openvino(model, folder, name.endswith("int8"))


def openvino(model: str, folder: Path, int8: bool) -> Embed:
    """In int8 it is quantised by NNCF, with its settings for transformers, on some of the mining photos."""
    import openvino as ov

    if not (file := folder / f"tower-{'int8' if int8 else 'float'}.xml").exists():
        graph = ov.convert_model(exported(model))
        graph.reshape(next(inputs(model, [CAT])).shape)
        if int8:
            import nncf

            photos = pictures_in([data() / "photos/mine"])[::7][:CALIBRATION_PHOTOS]
            calibration = nncf.Dataset(list(inputs(model, photos)))
            graph = nncf.quantize(graph, calibration, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(photos))
        ov.save_model(graph, file, compress_to_fp16=False)
    options = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if os.environ.get("ONEDNN_MAX_CPU_ISA") and not onednn_has_bf16():  # it would choose bf16 past the cap, and fail
        options["INFERENCE_PRECISION_HINT"] = "f32"
    queue = ov.AsyncInferQueue(ov.compile_model(file, "CPU", options))

    def embed(images: Iterable[np.ndarray]) -> np.ndarray:
        results = {}
        queue.set_callback(lambda request, number: results.update({number: request.get_output_tensor().data.copy()}))
        for number, pixels in enumerate(images):
            queue.start_async([pixels], number)
        queue.wait_all()
        return np.concatenate([results[number] for number in sorted(results)])

    return embed


def onnx_runtime(model: str, folder: Path) -> Embed:
    """With dynamic quantisation of the matrix products, and one image on each core."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    if not (file := folder / "tower-int8.onnx").exists():
        torch.onnx.export(exported(model), f=(plain := folder / "tower-float.onnx"), input_names=["pixels"])
        quantize_dynamic(plain, file, op_types_to_quantize=["MatMul"], per_channel=True)
    options, threads = onnxruntime.SessionOptions(), torch.get_num_threads()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda images: np.concatenate(
        list(map_ahead(lambda pixels: session.run(None, {"pixels": pixels})[0], images, threads, 2 * threads))
    )
