# `make demo`, `make test` and `make lint` each set up what they need, in .venv.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/digits

.PHONY: demo test lint clean

demo: $(VENV)/.installed
	$(BIN)/nnkiln compile examples/digits/digits.onnx -o $(DEMO) --name digits --embed
	$(CC) -O2 -Wall -Wextra -I$(DEMO) -o $(DEMO)/classify examples/digits/classify.c $(DEMO)/digits.c -lm
	$(DEMO)/classify examples/digits/samples.txt

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: $(VENV)/.installed-dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

clean:
	rm -rf build dist $(VENV)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ $(VENV)/.installed
