# Each target first sets up .venv with the tested versions, if it isn't there or is out of date.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: c20 test test-quick lint benchmark benchmark-edges gpu-check

c20: .venv/.run
	$(BIN)/python -m circuiteval +protocol=c20 $(ARGS)

# Most tests are too small to keep two cores busy, so two run at a time. With these two settings, glibc reuses the
# memory of freed tensors, and doesn't fetch it from the kernel again.
test: export MALLOC_MMAP_THRESHOLD_ = 1073741824
test: export MALLOC_TRIM_THRESHOLD_ = 1073741824
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-quick:
	$(MAKE) test ARGS="-m 'not slow and not real' $(ARGS)"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

benchmark: .venv/.run
	$(INSTALL) --editable '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-edges: .venv/.run
	$(PYTHON) -m venv .venv/auto-circuit
	.venv/auto-circuit/bin/python -m pip install --quiet $$(grep '^torch==' constraints.txt) -r benchmarks/auto-circuit.txt
	$(BIN)/python -m benchmarks.edges .venv/auto-circuit/bin/python $(ARGS)

gpu-check: .venv/.run
	$(BIN)/python -m benchmarks.gpu_check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.run
