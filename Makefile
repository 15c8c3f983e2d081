PYTHON ?= python3
# Further arguments for pytest, such as PYTEST_ARGS="-k restart -x".
PYTEST_ARGS ?=

# Nothing is compiled at install, and without a bytecode cache each Airflow process starts three times slower.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
PINS := tests/constraints.txt
SHELL_SCRIPTS = $(shell git ls-files '*.sh'; git grep -nIE '^.!.*[/ ](ba|da)?sh$$' | awk -F: '$$2 == 1 {print $$1}')

.PHONY: install browser check lint unit e2e all-tests test test-all bench soak demo demo-cluster pins
.NOTPARALLEL:

install: .venv/.installed .venv/.torch

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint $(PINS) uv

.venv/.installed: pyproject.toml .build/charts.py $(PINS) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(PINS) --editable '.[test]'
	@touch $@

# For the local backend. On Linux this is the CUDA build, of 6 GB, unless UV_TORCH_BACKEND=cpu is set.
.venv/.torch: $(PINS) | .venv/.installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(PINS) torch numpy
	@touch $@

# For the tests of the Training tab, which skip without it.
browser:
	@command -v chromium >/dev/null || [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || { \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
	    --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

# Records the versions that are in .venv now.
pins:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable | sed -E '/^(pip|setuptools)==/d; s/\+cpu$$//' >$(PINS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck $(sort $(SHELL_SCRIPTS))

unit: .venv/.installed
	$(BIN)/pytest tests --ignore tests/e2e -m 'not slow' $(PYTEST_ARGS)

# The quick checks, which need neither PyTorch nor root.
check: lint unit

e2e: install browser
	$(BIN)/pytest tests/e2e -m 'not slow' $(PYTEST_ARGS)

all-tests: install browser
	$(BIN)/pytest tests $(PYTEST_ARGS)

# with-cluster builds the images while the steps before the end-to-end tests run.
test:
	tests/cluster/with-cluster $(MAKE) --no-print-directory install check e2e

# The tests of what runs in a pod also run on the oldest Python that an image may have, in a conda environment.
test-all:
	TRAINJOBS_TEST_PYTHONS=$${TRAINJOBS_TEST_PYTHONS:-$$(tests/cluster/framework-env python38)/bin/python} && \
	  export TRAINJOBS_TEST_PYTHONS && tests/cluster/with-cluster $(MAKE) --no-print-directory install lint all-tests

bench: install
	tests/cluster/with-cluster $(BIN)/python -m tests.bench

# SOAK_MINUTES (30) and SOAK_SEED (1) set its length and its schedule of faults.
soak: .venv/.installed
	tests/cluster/with-cluster $(BIN)/python -m tests.soak

demo: install
	$(BIN)/python -m tests.harness.demo local

# On a throwaway cluster, or on the one in TRAINJOBS_TEST_KUBECONFIG with the image in TRAINJOBS_EXAMPLE_IMAGE.
demo-cluster: .venv/.installed
	$(BIN)/python -m tests.harness.demo kubernetes
