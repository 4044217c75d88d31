PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda
# With BIN given, nothing is installed.
INSTALLED := $(if $(filter .venv/bin,$(BIN)),.venv/installed)

.PHONY: install demo lint test test-all bench gpu-check

install: $(INSTALLED)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/gliobench run scenet toy

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-all: $(INSTALLED)
	$(BIN)/pytest -m ""

bench: $(INSTALLED)
	$(if $(INSTALLED),$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[peers]")
	@# A process for each stage, so that no peer inherits a heap that gliobench has tuned.
	for stage in tests/benchmarks/test_*.py; do $(BIN)/pytest --quiet --disable-warnings $$stage || exit; done

gpu-check: $(INSTALLED)
	$(BIN)/pytest -m gpu --device $(DEVICE) --figures gpu-figures.txt \
		tests/test_gpu.py tests/training/test_distributed.py tests/benchmarks
