# Every target makes .venv by itself. PYTHON picks the interpreter; CUDA=12, 13 or none overrides the driver.
PYTHON ?= python3
CUDA ?= $(shell $(PYTHON) tools/cuda_version.py)
CUDA := $(CUDA)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

ifeq ($(CUDA),none)
RUN_EXTRAS := depth,opencv
# Only the tests need PyTorch here; this is the release that they are kept passing on.
TEST_PACKAGES := -e '.[test,bench,zenoh,dds,nvtx]' torch==2.13.0
else
RUN_EXTRAS := depth,opencv,torch,cuda$(CUDA)
TEST_PACKAGES := -e '.[test,bench,zenoh,dds,nvtx,cupti]'
endif
# PyPI's PyTorch needs a CUDA 13 driver.
ifeq ($(CUDA),12)
INSTALL += --extra-index-url https://download.pytorch.org/whl/cu128
endif

# On Jetson, TensorRT is an apt package of the system's Python.
VENV_OPTIONS := $(if $(wildcard /etc/nv_tegra_release),--system-site-packages)
# rclpy, one of the benchmarks' contestants, has wheels for x86-64 alone.
BENCH_PEERS := $(if $(filter x86_64,$(shell uname -m)),.venv-ros/installed)
# Most tests wait for other processes, so they share the cores well.
PYTEST := $(BIN)/python -m pytest -n 3
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-wheel lint bench accept

demo: .venv/run-$(CUDA)
	$(BIN)/rosbuf-depth demo --out out/demo

test: .venv/test-$(CUDA)
	$(PYTEST) -m 'not slow and not ros'

test-all: .venv/test-$(CUDA)
	HYPOTHESIS_PROFILE=long $(PYTEST) -m 'not ros'

test-wheel:
	$(PYTHON) tools/check_wheel.py

lint: .venv/lint .venv/test-$(CUDA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/test-$(CUDA) $(BENCH_PEERS)
	$(BIN)/python -m benchmarks

accept: .venv/test-$(CUDA) $(BENCH_PEERS)
	$(BIN)/python -m benchmarks accept

include tests/rclpy_peer/ros.mk

$(BIN)/python:
	$(PYTHON) -m venv $(VENV_OPTIONS) .venv

.venv/run-$(CUDA): pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$(RUN_EXTRAS)]'
	touch $@

.venv/test-$(CUDA): .venv/run-$(CUDA)
	$(INSTALL) $(TEST_PACKAGES)
	touch $@

.venv/lint: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[lint]'
	touch $@
