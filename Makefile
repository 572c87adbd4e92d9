PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,braindecode,sam,slurm
PYTEST := pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow test-gpu test-oldest lint reference bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/brainalign fit --config hyfi.yaml --config demo.yaml --run_dir runs/demo
	$(BIN)/brainalign report runs/demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m 'not slow'

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m slow

test-gpu: install
	$(BIN)/python benchmarks/gpu.py

# uv can choose the lowest versions that pyproject.toml allows, which pip cannot.
.venv-oldest/installed: pyproject.toml | install
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --python .venv-oldest --resolution lowest-direct --compile-bytecode \
		--editable '.[$(EXTRAS)]'
	touch $@

test-oldest: .venv-oldest/installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/$(PYTEST) -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: install
	$(BIN)/python docs/make_reference.py > docs/api.md

bench: install
	for name in training encoding borrowing features study agreement decoding loso_memory many_subjects streaming fixed_costs commands preprocessing cleaning probabilities significance; do \
		$(BIN)/python benchmarks/$$name.py || exit; done
