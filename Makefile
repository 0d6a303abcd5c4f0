PYTHON ?= python3
BIN := .venv/bin
TREEBANK ?= corpora/ud_en_ewt

.PHONY: sample test lint benchmark test-gpu benchmark-gpu

sample: .venv/core
	$(BIN)/treeler sample

# One thread for each worker, since they would otherwise fight over the cores.
test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n logical --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev
	$(BIN)/python -m benchmarks

test-gpu: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m gpu -n logical --maxprocesses 8

benchmark-gpu: .venv/dev
	$(BIN)/python -m benchmarks.gpu_steps
	$(BIN)/python -m benchmarks --device cuda
	$(BIN)/python -m benchmarks.relative_costs --device cuda
	$(BIN)/python -m benchmarks.lattices --device cuda
	$(BIN)/python -m benchmarks.linear_training $(TREEBANK)

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/core benchmarks/requirements.txt
	$(BIN)/pip install --quiet --editable '.[dev,onnx,parquet,plots,sklearn,transformers,triton]'
	$(BIN)/pip install --quiet --no-deps -r benchmarks/requirements.txt
	touch $@
