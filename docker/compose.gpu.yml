# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up -d --build

x-gpu: &gpu
  build:
    context: .
    args:
      TORCH_INDEX: ${TORCH_INDEX:-https://pypi.org/simple} # PyPI's torch for Linux is the CUDA build
  environment:
    TEXTBLIND_DEVICE: ${TEXTBLIND_DEVICE:-cuda} # not auto, which would hide a missing driver
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  api: *gpu
  worker: *gpu
