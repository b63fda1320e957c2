# Each target sets up what it needs: Python packages in .venv, and C compilers in build/compilers.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/digits

.PHONY: demo test lint compilers workflows firmware large clean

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
	$(BIN)/python tools/check_licences.py

# Old and new C compilers at every level of optimisation. ONLY="--share gcc-10" runs a part.
compilers: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python tools/check_compilers.py $(ONLY)

# The hosted CI's workflow, with actionlint from conda-forge.
workflows: build/actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml

build/actionlint:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge actionlint

# Each microcontroller in QEMU, by gcc and by clang at every level of optimisation.
firmware: $(VENV)/.installed-dev
	NNKILN_TESTS_ALL_FIRMWARE=1 $(BIN)/pytest -q -n 2 tests/targets/test_microcontrollers.py

# Models of more than 4 GB. It needs 5 GB of memory, and as much room for temporary files.
large: $(VENV)/.installed-dev
	NNKILN_TESTS_LARGE_MB=4800 $(BIN)/pytest -q tests/driver/test_large_files.py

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
