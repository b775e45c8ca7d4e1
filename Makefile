PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint gates install

run: install  ## Serve on 127.0.0.1:8000
	$(BIN)/textblind serve $(ARGS)

test: install  ## All tests; those that need TEXTBLIND_TEST_DATA skip without it
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gates: install  ## The full accuracy figures, against their targets; needs TEXTBLIND_TEST_DATA
	$(BIN)/python benchmarks/gates.py $(ARGS)

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.14.1 torchvision==0.29.1
	$(BIN)/pip install -e '.[dev]'
	touch $@
