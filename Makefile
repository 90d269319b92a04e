# Every target makes .venv by itself. PYTHON picks the interpreter; CUDA=12, 13 or none overrides the driver.
PYTHON ?= python3
CUDA ?= $(shell $(PYTHON) tools/cuda_version.py)
CUDA := $(CUDA)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

ifeq ($(CUDA),none)
RUN_EXTRAS := depth,opencv
# Only the tests need PyTorch here; this is the release that they are kept passing on.
TEST_PACKAGES := -e '.[test,zenoh,dds,nvtx]' torch==2.13.0
else
RUN_EXTRAS := depth,opencv,torch,cuda$(CUDA)
TEST_PACKAGES := -e '.[test,zenoh,dds,nvtx,cupti]'
endif
# PyPI's PyTorch needs a CUDA 13 driver.
ifeq ($(CUDA),12)
INSTALL += --extra-index-url https://download.pytorch.org/whl/cu128
endif

.PHONY: demo test test-all lint

demo: .venv/run-$(CUDA)
	$(BIN)/rosbuf-depth demo --out out/demo

test: .venv/test-$(CUDA)
	$(BIN)/python -m pytest -m 'not slow and not ros'

test-all: .venv/test-$(CUDA)
	HYPOTHESIS_PROFILE=long $(BIN)/python -m pytest -m 'not ros'

lint: .venv/lint .venv/test-$(CUDA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

include tests/rclpy_peer/ros.mk

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run-$(CUDA): pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$(RUN_EXTRAS)]'
	touch $@

.venv/test-$(CUDA): .venv/run-$(CUDA)
	$(INSTALL) $(TEST_PACKAGES)
	touch $@

.venv/lint: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[lint]'
	touch $@
