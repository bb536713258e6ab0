PYTHON ?= python3
BIN := .venv/bin
# `uv pip`, with pip's index settings.
UV_PIP := $(BIN)/python -P gpulib/isolation/installer.py
# PyTorch looks for ninja there.
export PATH := $(PATH):$(CURDIR)/$(BIN)

.PHONY: run test lab lint libraries pins outputs

run: .venv  ## run every case of every notebook
	$(BIN)/gpulib check notebooks --out results --json results/check.json --junit results/junit.xml

test: .venv  ## run the tests, then validate the notebooks' stored outputs
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -rs --nbval tests notebooks

lab: .venv  ## open the notebooks in JupyterLab; ARGS go to Jupyter
	$(BIN)/gpulib lab notebooks $(ARGS)

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

libraries: .venv  ## add PyTorch, Triton and SciPy, for the tests of the adapters
	$(UV_PIP) install -q --python $(BIN)/python --compile-bytecode -r requirements-libraries.txt

outputs: .venv  ## run the notebooks on the emulator, and store their outputs
	$(BIN)/python -m gpulib.notebook.refresh notebooks/*.ipynb

# jsonschema imports rfc3987-syntax if it is there. That takes seconds, and nothing here uses it.
pins:  ## bring requirements.txt up to date with pyproject.toml
	$(UV_PIP) compile -q pyproject.toml --extra cuda13 --extra nvcc --extra dask --group dev \
		--no-emit-package rfc3987-syntax --no-emit-package lark \
		--universal --python-version 3.11 --no-header --no-annotate -o requirements.txt

# The stamp tells a finished environment from one whose set-up was interrupted.
.PHONY: .venv
.venv: .venv/complete
.venv/complete: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "gpulib needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check "$$(grep '^uv==' requirements.txt)"
	UV_COMPILE_BYTECODE=$${UV_COMPILE_BYTECODE:-1} $(UV_PIP) install -q --python $(BIN)/python --no-deps -r requirements.txt
	$(UV_PIP) install -q --python $(BIN)/python --no-deps -e .
	$(BIN)/python -m compileall -q gpulib
	touch $@
