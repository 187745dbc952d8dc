PYTHON ?= python3
DATA ?= ../shared/data/meld-sample
TEXT ?= $(if $(filter file,$(origin DATA)),../shared/data/meld-text,$(DATA))
BIN := .venv/bin
INSTALLED := .venv/installed
LOWEST ?= .venv-lowest
CORE_TESTS := $(addprefix tests/,corpora extractors features media models released training test_predict.py distributed/test_on_ray.py)

.PHONY: install demo test test-cluster test-headline test-install test-lowest bench bench-quick bench-gpu lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps resemblyzer retinaface-pytorch
	touch $@

demo: $(INSTALLED)
	$(BIN)/erc demo

# Two files at a time, in order, since those that start Ray come early and mostly wait. PYTEST_ARGS=-n0 runs one.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-cluster: $(INSTALLED)
	$(BIN)/python -m pytest -m cluster $(PYTEST_ARGS)

test-headline: $(INSTALLED)
	$(BIN)/python -m pytest -m headline tests/cluster $(DIALOGUES:%=--dialogues %) $(TURNS:%=--turns %) $(PYTEST_ARGS)

test-install: $(INSTALLED)
	$(BIN)/python -m pytest -m install tests/test_plain_install.py $(PYTEST_ARGS)

# The core tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint constraints.txt --no-deps resemblyzer retinaface-pytorch
	OMP_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest -n 2 --dist loadfile $(CORE_TESTS) $(PYTEST_ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY) --data $(DATA) --text $(TEXT) $(RUN:%=--run %) $(PARTS:%=--part %) $(BENCH_ARGS)

bench-quick:
	$(MAKE) bench BENCH_ARGS="--quick $(BENCH_ARGS)"

bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
