PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda
# With BIN given, nothing is installed.
INSTALLED := $(if $(filter .venv/bin,$(BIN)),.venv/installed)
WITH_PEERS := $(if $(INSTALLED),.venv/installed-peers)

.PHONY: install demo lint test test-all bench gpu-check

install: $(INSTALLED)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv/installed-peers: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[peers]"
	@# nnU-Net brings torchvision but does not need it here, and one built for another torch breaks other imports.
	$(BIN)/python -c "import torchvision" 2>/dev/null || $(BIN)/python -m pip uninstall --quiet --yes torchvision
	@# panoptica asks for an older connected-components-3d, but runs on ours, so its needs are listed by hand.
	$(BIN)/python -m pip install --quiet --no-deps panoptica==2.1.7 ruamel.yaml plotly narwhals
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

test-all: $(WITH_PEERS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m ""

bench: $(WITH_PEERS)
	@# A process for each stage, so that no peer inherits a heap that gliobench has tuned.
	for stage in tests/benchmarks/test_*.py; do $(BIN)/pytest --quiet --disable-warnings $$stage || exit; done

gpu-check: $(INSTALLED)
	$(BIN)/pytest -m gpu --device $(DEVICE) --figures gpu-figures.txt \
		tests/test_gpu.py tests/training/test_distributed.py tests/benchmarks
