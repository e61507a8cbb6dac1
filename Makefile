# Every target sets up what it needs in .venv.

PYTHON ?= python3
TORCH ?= torch==2.13.0
VLLM ?= vllm==0.36.0
VLLM_TESTS ?= tests/engines
PYTEST_FLAGS ?= -n auto --dist loadgroup

BIN := .venv/bin
HIPKILN := $(BIN)/hipkiln
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
VLLM_INSTALL := .venv/vllm/bin/python -m pip install --quiet --disable-pip-version-check --no-compile
SNAPSHOT := $(HIPKILN) generate tests/data/snapshot.yaml -o build/snapshot --no-headers

comma := ,
HOPPER = $(filter 9.0,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null))
CUDA_EXTRAS = cuda$(if $(shell command -v nvcc),,$(comma)nvcc)

ARCHES ?= cdna rdna3 rdna4 cdna5 $(if $(HOPPER),hopper)

.PHONY: help demo test test-slow verify lint docs snapshot check-snapshot kill-builds mutate models finetune vllm

help: ## List these targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## /{printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: .venv/has-hipkiln ## Build the quickstart set and run attention, on the GPU or the emulator.
	@if $(HIPKILN) list --set quickstart --arch native >/dev/null 2>&1; \
	then arch=native device=; else arch=gfx942 device=--device=emulator:gfx942; fi; set -ex; \
	$(HIPKILN) build --set quickstart --arch $$arch -o build/demo; \
	$(HIPKILN) run attention --library build/demo --causal $$device

test: .venv/has-tests ## Run the tests.
	$(BIN)/python -m compileall -q codegen
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

test-slow: .venv/has-tests ## Compile the shipped kernels, and check their machine code.
	$(BIN)/python -m pytest $(PYTEST_FLAGS) -m slow

verify: .venv/has-hipkiln ## Check every shipped instance of every arch. Resumes if interrupted.
	for arch in $(ARCHES); do \
	  $(HIPKILN) build --set default --set training --set variants --arch $$arch -o build/verify/$$arch && \
	  $(HIPKILN) verify --resume build/verify/$$arch || exit; \
	done

lint: .venv/has-tests ## Check style, types and the direction of imports.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/has-docs ## Build the manual as a site, in build/docs. Any warning is an error.
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

snapshot: .venv/has-hipkiln ## Refresh build/snapshot after a change to what is generated.
	$(SNAPSHOT)

check-snapshot: .venv/has-hipkiln ## Fail with a diff if build/snapshot is out of date.
	$(SNAPSHOT) --check

kill-builds: .venv/has-tests ## Kill 100 builds at random moments, checking the library each time.
	KILLED_BUILDS=100 $(BIN)/python -m pytest tests/toolchain/test_bad_days.py -k random_moments

mutate: .venv/has-hipkiln ## Break sources and listings on purpose, and see that the checks notice.
	PYTHONPATH=tests $(BIN)/python -m mutation.run
	PYTHONPATH=tests $(BIN)/python -m mutation.run_listings

models: .venv/has-tests ## Compare every type of transformers model with eager attention. Resumes.
	PYTHONPATH=tests $(BIN)/python -m models.sweep

finetune: .venv/has-tests ## Fine-tune SmolLM2 for a few steps on the emulator, and compare with sdpa.
	CUDA_VISIBLE_DEVICES= HIPKILN_DEVICE=emulator:gfx942 $(BIN)/python examples/finetune.py

vllm: .venv/has-vllm ## Serve SmolLM2 and tiny models with vLLM on the emulator, and check them.
	.venv/vllm/bin/python -m pytest -m vllm -rP --show-capture=stdout $(VLLM_TESTS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-hipkiln: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) --editable '.$(if $(HOPPER),[$(CUDA_EXTRAS)])'
	@touch $@

.venv/has-docs: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) '$(TORCH)' --editable '.[docs]'
	@touch $@

.venv/has-tests: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) '$(TORCH)' --editable '.[test,$(CUDA_EXTRAS)]'
	@touch .venv/has-hipkiln $@

# vLLM pins many versions, so it gets an environment of its own, which also sees what .venv has.
.venv/has-vllm: .venv/has-tests tests/engines/requirements.py Makefile
	$(BIN)/python -m venv --without-pip .venv/vllm
	echo "import site; site.addsitedir('$$(echo $$PWD/.venv/lib/python*/site-packages)')" \
	  > "$$(echo .venv/vllm/lib/python*/site-packages)/outer.pth"
	$(VLLM_INSTALL) --no-deps '$(VLLM)'
	.venv/vllm/bin/python tests/engines/requirements.py > .venv/vllm/requirements.txt
	$(VLLM_INSTALL) --no-warn-conflicts '$(TORCH)' triton==3.8.0 -r .venv/vllm/requirements.txt
	@touch $@
