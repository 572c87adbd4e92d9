PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev,braindecode,sam,slurm]'
	touch $@

demo: install
	$(BIN)/brainalign fit --config hyfi.yaml --config demo.yaml --run_dir runs/demo
	$(BIN)/brainalign report runs/demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	for name in training features study agreement decoding loso_memory preprocessing cleaning; do \
		$(BIN)/python benchmarks/$$name.py || exit; done
