PYTHON ?= python$(shell cat .python-version)
# Another index of PyTorch's wheels. https://download.pytorch.org/whl/cpu has them without CUDA.
TORCH_INDEX ?=
BIN := .venv/bin

.PHONY: run install test lint gates clients image

run: .venv/.base  ## Serve on 127.0.0.1:8000
	$(BIN)/textblind serve $(ARGS)

install: .venv/.extras  ## Also what `attack` and `evaluate --report` need

test: .venv/.dev  ## All tests; those that need TEXTBLIND_TEST_DATA skip without it
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gates: .venv/.dev  ## The full accuracy figures, against their targets; needs TEXTBLIND_TEST_DATA
	$(BIN)/python benchmarks/gates.py $(ARGS)

clients: .venv/.dev  ## /v1/embeddings through LiteLLM, LangChain and Infinity's client
	$(PYTHON) -m venv .venv/clients
	.venv/clients/bin/pip install infinity_client langchain-community langchain-openai litellm
	CLIENTS_PYTHON=$(CURDIR)/.venv/clients/bin/python $(BIN)/pytest tests/server/routes/test_openai_embeddings.py

image:  ## Build the Dockerfile on a stand-in base and classify in it; needs root, buildah, debootstrap and micromamba
	TORCH_INDEX=$(TORCH_INDEX) docker/image/build.sh

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch==2.16.0 torchvision==0.29.2
	$(BIN)/pip install -e .
	touch $@

.venv/.extras: .venv/.base
	$(BIN)/pip install -e '.[attack,report]'
	touch $@

.venv/.dev: .venv/.extras
	$(BIN)/pip install -e '.[dev,ray]'
	touch $@
