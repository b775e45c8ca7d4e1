"""How a model runs on a device: precision, compilation, CUDA graphs and errors."""
