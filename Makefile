# Every target sets up .venv first if it has to. Pass flags with ARGS="...".
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install
# Marker files, each for more packages: the labs without torch; the whole course; the tools for the
# tests and the book; the pretrained extra.
LABS := .venv/.labs
COURSE := .venv/.course
READY := .venv/.installed
PRETRAINED := .venv/.pretrained

# The build of torch: none, PyPI's, or one from torch's own index. .venv remembers the choice, and
# TORCH=none does not remove a build that is installed.
TORCH :=
TORCH_BUILDS := none pypi cpu cu126 cu132
INSTALLED_BUILD := $(patsubst .venv/.torch-%,%,$(wildcard .venv/.torch-*))
BUILD := $(or $(filter-out none,$(TORCH)),$(INSTALLED_BUILD),$(TORCH),pypi)
ifneq ($(BUILD),$(firstword $(filter $(TORCH_BUILDS),$(BUILD))))
$(error TORCH=$(BUILD) is not available; choose one of: $(TORCH_BUILDS). See docs/install.md)
endif
TORCH_PINS := requirements/torch$(if $(filter cu126,$(BUILD)),-cu126).txt
TORCH_INDEX := $(if $(filter-out pypi,$(BUILD)),--index-url https://download.pytorch.org/whl/$(BUILD))
STUDENT := $(if $(filter none,$(BUILD)),$(LABS) .venv/.torch-none,$(COURSE))
INSTALL_EXTRAS := $(INSTALL) -c $(TORCH_PINS) --no-build-isolation -e

# One process for each core, with one thread each. A file's tests, or a notebook's cells, stay together.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
NBVAL := $(PYTEST) --nbval --nbval-current-env --nbval-cell-timeout 1200

# `make cuda CUDA_PYTHON=python3` uses that Python as it is, and installs nothing.
CUDA_READY := $(if $(CUDA_PYTHON),,$(READY))
ON_GPU := PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(CUDA_PYTHON),$(BIN)/python)

.PHONY: lab table book test test-quick test-book test-colab test-pretrained pins lint benchmark cuda gpu cuda-tests cuda-lab cuda-benchmark
.NOTPARALLEL:

lab: $(STUDENT)
	$(BIN)/pbtools lab $(ARGS)

table: $(STUDENT)
	$(BIN)/pbtools table $(ARGS)

book: $(READY)
	$(BIN)/python -m pbtools.book $(ARGS)

test: lint
	$(BIN)/pbtools release --check
	$(NBVAL) -m "not book and not colab" tests solutions

test-quick: lint
	$(PYTEST) -m "not slow and not book and not colab"

test-book: $(READY)
	$(BIN)/pytest tests/book -m book

test-colab: $(READY)
	$(BIN)/pytest tests/colab -m colab

test-pretrained: $(PRETRAINED)
	$(BIN)/pytest tests/models/test_pretrained.py

# Needs only uv and packaging, so it also works when the present pins cannot be installed.
pins: | $(BIN)/pip
	$(INSTALL) --quiet -c requirements/constraints.txt packaging uv
	$(BIN)/python requirements/refresh.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check pbtools tests benchmarks examples requirements *.py
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

cuda: cuda-tests cuda-lab cuda-benchmark

# Fails at once without a usable GPU, so that skipped tests cannot pass for a CUDA run.
gpu: $(CUDA_READY)
	$(ON_GPU) -c "from pbtools import networks; networks.choose_device('cuda')"

# Only the files that have such tests, since the others import Jupyter and Dask.
cuda-tests: gpu
	$(ON_GPU) -m pytest -m cuda $$(grep -rl --include="test_*.py" "^@pytest.mark.cuda" tests)

# Trains both tables in a new folder under solutions/runs/. If it is stopped, it resumes there.
cuda-lab: gpu
	PBTOOLS_TABLE=cuda $(ON_GPU) -m pytest --nbval --nbval-current-env --nbval-cell-timeout 7200 \
		solutions/07_dziugaite_roy_table.ipynb

cuda-benchmark: gpu
	$(ON_GPU) benchmarks/speed.py --device cuda

# Usage: $(call check_python,INTERPRETER,REMEDY)
check_python = @$(1) -c "import sys; sys.version_info >= (3, 12) or sys.exit('Python 3.12 or newer is needed, and $(1) is ' + sys.version.split()[0] + '; $(2)')"

$(BIN)/pip:
	$(call check_python,$(PYTHON),name one with: make PYTHON=python3.15)
	$(PYTHON) -m venv .venv

# The package requires torch, so it is installed without its dependencies.
# Compiling every module in advance would add 0.15 GB to the small start.
$(LABS): pyproject.toml requirements/labs.txt requirements/constraints.txt | $(BIN)/pip
	$(call check_python,$(BIN)/python,delete .venv and run make again)
	$(INSTALL) $(if $(filter none,$(BUILD)),--no-compile) --no-warn-conflicts -r requirements/labs.txt
	$(INSTALL) --no-build-isolation --no-deps -e .
	touch $@

.venv/.torch-none: | $(LABS)
	touch $@

# The next installation keeps this build, and takes its dependencies from PyPI.
.venv/.torch-%: $(TORCH_PINS) | $(LABS)
	@$(BIN)/python -c "import platform, sys; (sys.platform, platform.machine()) != ('darwin', 'x86_64') or sys.exit('torch has no build for an Intel Mac, or for an Intel Python on any Mac; run: make lab TORCH=none')"
	$(INSTALL) -c $(TORCH_PINS) --force-reinstall --no-deps torch torchvision $(TORCH_INDEX)
	rm -f .venv/.torch-*
	touch $@

$(COURSE): $(LABS) .venv/.torch-$(BUILD)
	$(if $(filter none,$(BUILD)),$(error This target needs torch; add TORCH=pypi, or TORCH=cpu if you have no NVIDIA GPU))
	$(INSTALL_EXTRAS) ".[course]"
	touch $@

$(READY): $(COURSE)
	$(INSTALL_EXTRAS) ".[book,dev]"
	touch $@

$(PRETRAINED): $(READY)
	$(INSTALL_EXTRAS) ".[pretrained]"
	touch $@
