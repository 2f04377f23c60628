# Every target sets up what it needs in .venv.
VENV ?= .venv
BIN = $(VENV)/bin
PYTHON = $(BIN)/python
READY = $(VENV)/.ready
# The release that the tests are run against. musabridge itself takes any from 2.7 on.
TORCH ?= torch==2.13.0
INSTALLED = $(VENV)/.installed-$(subst =,,$(TORCH))
# The others of `make matrix`: those that go with torch_musa's releases, 2.10 for its own overlay of the stable
# ABI, and the newest. The first are conda-forge's CPU builds, and the rest PyPI's CUDA builds.
OLDER_TORCH ?= 2.7.1 2.9.1 2.10.0
PYPI_TORCH ?= 2.11.0 2.14.1
MATRIX = $(OLDER_TORCH:%=build/torch-%) $(VENV) $(PYPI_TORCH:%=build/torch-%)
NATIVE = $(shell find src tests benchmarks -name '*.cpp' -o -name '*.h' -o -path '*/kernels/csrc/*.mu*')
# In the files' own order. By default the slow ones, which have few tests, would come last and leave a core idle.
SUITE = -m pytest -n 2 --dist loadfile --no-loadscope-reorder
# What guards against wrong values and silent runs on the CPU, as far as it needs no compiler and few processes.
QUICK = tests/test_docs.py tests/test_interface.py tests/patching tests/activation/test_failures.py tests/core/test_device_masks.py \
  tests/port/test_names.py tests/port/test_guards.py tests/redirect/test_devices.py \
  tests/routing/test_routes.py tests/backend/operators/test_optimizers.py

CORPUS ?= build/corpus
BENCHMARKS = 'redirect.py --torchada $(VENV)/rivals' 'redirect.py --emulate torch_musa' startup.py operators.py \
  check_speed.py compiled.py cpu_kernels.py graph_replay.py collectives.py 'port_speed.py $(CORPUS)/vllm/csrc'
TRAINERS ?= deepspeed==0.20.4 lightning==2.6.6 peft==0.22.0 trl==1.20.0
GPU_BUILDS ?= build/gpu-extensions
CPU_BUILDS ?= build/cpu-extensions
PROJECTS_ON_CPU = tests/projects/check_projects.py --emulate cpu $(CORPUS) $(CPU_BUILDS)
VLLM_ON_CPU = -m musabridge run --emulate cpu tests/projects/check_vllm_kernels.py --layers $(CORPUS)/vllm
# As causal-conv1d's setup.py asks.
WITH_HALF_OPERATORS = -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_CONVERSIONS__ -U__CUDA_NO_BFLOAT16_CONVERSIONS__
# The Python that has a CUDA build of torch, and musabridge.
GPU_PYTHON ?= python3
ON_NVIDIA = $(GPU_PYTHON) -m musabridge run --emulate nvidia

.PHONY: demo test quick native lint opinfo models manual trainers serving lengthy cards corpus clang clang-14 vllm matrix bench release gpu gpu-extensions

# Builds a project that is written only for CUDA, kernels included, and trains with it. It imports few of
# torch's files, so Python compiles only those, once.
demo: export PYTHONDONTWRITEBYTECODE =
demo: $(INSTALLED)
	$(BIN)/musabridge run $(PYTHON) -m pip install --no-build-isolation examples/spirals/
	$(BIN)/musabridge run --report examples/spirals/train.py

test: $(READY) clang-14
	$(MAKE) --no-print-directory --jobs 2 lint native
	$(PYTHON) $(SUITE)

quick: $(READY)
	$(MAKE) --no-print-directory --jobs 2 lint native
	$(PYTHON) $(SUITE) $(QUICK)

native: $(READY)
	$(BIN)/musabridge build --emulate cpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src:src/musabridge/stand_ins/torchada $(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)

# Every OpInfo sample of every operator, against the CPU.
opinfo: $(READY)
	$(PYTHON) -m pytest -n 2 -m opinfo tests/backend/operators

# Unchanged transformers scripts. Downloads distilgpt2.
models: $(READY)
	$(PYTHON) -m pytest -m download tests

# The commands of the README and the getting-started page, as they are written there.
manual: $(READY)
	$(PYTHON) -m pytest -m manual tests/test_docs.py

# DeepSpeed, accelerate, trl and Lightning, unchanged, on two emulated cards. Their packages stay out of $(VENV),
# where transformers would find them in the other tests.
trainers: $(READY) build/trainers/.ready
	PYTHONPATH=$(abspath build/trainers) $(PYTHON) -m pytest -m trainers tests/trainers

# Installs vLLM with `musabridge install`, and serves tiny models on the CPU emulator. Its torch has a Triton.
serving: build/vllm/.ready
	build/vllm/bin/musabridge install --emulate cpu --work-dir build/vllm/work 'vllm==0.24.0'
	PATH="$(abspath build/vllm/bin):$$PATH" build/vllm/bin/python -m pytest -m serving tests/serving

# The slower tests of `musabridge install`, `--report`, flash_attn and `pytest --musa`.
lengthy: $(READY)
	$(PYTHON) -m pytest -n 2 -m lengthy tests/install tests/routing/test_report.py tests/flash tests/test_pytest_plugin.py

# The self-test's kernels, libraries and assumptions, on the cards with warps of 128.
cards: $(READY)
	$(PYTHON) -m pytest -n 2 -m cards tests/selftest tests/own_kernels

# Ports ten real projects, and checks that nothing else in them changed. Then, on the CPU emulator, installs
# eight of them and builds vLLM's layer kernels for two torches, and checks what they compute.
# nerfacc does not compile as C++20, which newer torches need.
corpus: $(READY) $(CORPUS)/.fetched build/torch-2.9.1/.ready
	$(PYTHON) tests/projects/check_corpus.py $(CORPUS)
	rm -rf $(CPU_BUILDS)
	$(PYTHON) -m pip install --quiet scipy
	$(PYTHON) $(PROJECTS_ON_CPU) --without nerfacc
	build/torch-2.9.1/bin/python -m pip install --quiet rich
	build/torch-2.9.1/bin/python $(PROJECTS_ON_CPU) --only nerfacc
	build/torch-2.9.1/bin/python $(VLLM_ON_CPU) $(CPU_BUILDS)/vllm-2.9/vllm.so
	$(PYTHON) $(VLLM_ON_CPU) $(CPU_BUILDS)/vllm/vllm.so

# Clang 14 stands in for mcc's front end, on our own kernels and on real projects'.
clang: $(READY) $(CORPUS)/.fetched clang-14
	$(PYTHON) -m pytest -n 2 -m 'clang or not clang' tests/builder/test_clang.py
	$(BIN)/musabridge check --compile $(CORPUS)/spatial-correlation-sampler/Correlation_Module
	$(BIN)/musabridge check --compile $(CORPUS)/torch-scatter/csrc
	NVCC_APPEND_FLAGS='$(WITH_HALF_OPERATORS)' $(BIN)/musabridge check --compile $(CORPUS)/causal-conv1d/csrc
	$(PYTHON) tests/projects/build_vllm.py --clang $(CORPUS)/vllm

# As root on Debian or Ubuntu, as in CI, this installs it. Anyone else is told to.
clang-14:
	@command -v clang++-14 >/dev/null || \
	  { test "$$(id -u)" = 0 && apt-get update -qq && apt-get install -qq --yes --no-install-recommends clang-14; } || \
	  { echo "Install Clang 14, so that clang++-14 is on PATH: sudo apt-get install clang-14"; exit 1; }

# Compiles vLLM's kernels against torch 2.9's headers and the current ones. Needs nvcc.
vllm: export PYTHONPATH := $(abspath build/cublas)$(PYTHONPATH:%=:%)
vllm: $(READY) $(CORPUS)/.fetched build/torch-2.9.1/.ready build/cublas/.ready
	build/torch-2.9.1/bin/python tests/projects/build_vllm.py $(CORPUS)/vllm
	$(PYTHON) tests/projects/build_vllm.py $(CORPUS)/vllm

# The test suite on each supported torch. A failure on one does not keep the others from running.
matrix: $(MATRIX:%=%/.ready) clang-14
	failed=; for environment in $(MATRIX); do \
	  python=$$environment/bin/python; \
	  $$python -m musabridge build --emulate cpu && $$python $(SUITE) || failed="$$failed $$environment"; \
	done; test -z "$$failed" || { echo "Failed on:$$failed"; exit 1; }

# A missed target does not keep the others from being measured.
bench: $(READY) $(CORPUS)/.fetched
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $(VENV)/rivals torchada
	failed=; for benchmark in $(BENCHMARKS); do \
	  $(PYTHON) benchmarks/$$benchmark || failed="$$failed $${benchmark%% *}"; \
	done; test -z "$$failed" || { echo "Missed a target:$$failed"; exit 1; }

# The last commit, installed from a wheel and from a git URL into a read-only environment.
release:
	python3 scripts/check_release.py --torch '$(TORCH)'

# Everything that needs an NVIDIA GPU, with the Python that has a CUDA build of torch and musabridge.
gpu:
	scripts/check_on_nvidia.sh

# Builds real projects with and without musabridge, checks their results and compares their kernels' times.
gpu-extensions: $(CORPUS)/.fetched
	rm -rf $(GPU_BUILDS)
	$(GPU_PYTHON) -m musabridge selftest --emulate nvidia extension libraries kernels
	$(GPU_PYTHON) tests/projects/check_projects.py $(CORPUS) $(GPU_BUILDS)
	$(GPU_PYTHON) tests/projects/check_vllm_kernels.py $(CORPUS)/vllm $(GPU_BUILDS)/cuda/vllm.so
	$(ON_NVIDIA) tests/projects/check_vllm_kernels.py $(CORPUS)/vllm $(GPU_BUILDS)/musa/vllm.so
	$(GPU_PYTHON) benchmarks/kernel_speed.py $(GPU_BUILDS) projects vllm

$(INSTALLED): pyproject.toml
	python3 -m venv $(VENV)
	rm -f $(VENV)/.installed-*
	$(PYTHON) -m pip install --quiet --no-compile '$(TORCH)' numpy --editable .
	touch $@

$(READY): $(INSTALLED)
	$(PYTHON) -m pip install --quiet --no-compile --editable '.[dev]'
	# pip would do this on one core. It fails on a few files of torch's that are for newer Pythons.
	$(PYTHON) -m compileall -qq -j0 $(VENV)/lib src || true
	touch $@

$(CORPUS)/.fetched: tests/projects/fetch_corpus.py
	python3 tests/projects/fetch_corpus.py $(CORPUS)
	touch $@

# Only what $(VENV) lacks, so that there is no second torch.
build/trainers/.ready: | $(READY)
	$(BIN)/uv pip install --python $(PYTHON) --dry-run $(TRAINERS) 2>&1 | sed -n 's/^ + //p' | \
	  $(BIN)/uv pip install --quiet --python $(PYTHON) --no-deps --target $(@D) --requirements -
	touch $@

# vLLM includes its headers, which come neither with nvcc nor with a CPU build of torch.
build/cublas/.ready: | $(READY)
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $(@D) 'nvidia-cublas==13.1.0.3'
	touch $@

# conda-forge's torch 2.7 accepts any pybind11, but shares its classes only with the release that built it.
build/torch-%/.ready: pyproject.toml
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge python=3.11 pip 'pytorch=$*=cpu_generic*' \
	  $(if $(filter 2.7.%,$*),pybind11=3.0.1)
	$(@D)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(PYPI_TORCH:%=build/torch-%/.ready): build/torch-%/.ready: pyproject.toml
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'torch==$*' torchvision --editable '.[dev]'
	touch $@

build/vllm/.ready: pyproject.toml
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'torch==2.11.0' --editable '.[dev]'
	touch $@
