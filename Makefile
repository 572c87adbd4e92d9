PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow lint reference bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev,braindecode,sam,slurm]'
	touch $@

demo: install
	$(BIN)/brainalign fit --config hyfi.yaml --config demo.yaml --run_dir runs/demo
	$(BIN)/brainalign report runs/demo

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: install
	$(BIN)/python docs/make_reference.py > docs/api.md

bench: install
	for name in training encoding features study agreement decoding loso_memory many_subjects streaming fixed_costs commands preprocessing cleaning; do \
		$(BIN)/python benchmarks/$$name.py || exit; done
