PYTHON ?= python3
VENV ?= .venv
WORKLOAD ?= originals
RELEASED ?= 1830321
FUZZ_SECONDS ?= 1200
KIT_PYTHON ?= 3.12
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
ON_DATA := $(if $(DATA),"$(DATA)")

CPP := $(wildcard csrc/*/*.cpp csrc/*/*.h)
OTHER_CPP := $(shell find tests benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.c')
CMAKE := PATH="$(abspath $(BIN)):$$PATH" cmake
# The tests start many interpreters, and without bytecode each would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE
GPUS = $(shell nvidia-smi -L 2>/dev/null | grep ^GPU)

.PHONY: install demo test test-slow test-gpu gpu-kit gpu-report lint sanitize fuzz bench corpus
.PHONY: wheels versions test-aarch64 packaging clean

install: $(VENV)/.fastload $(VENV)/.core

demo: install
	$(BIN)/python -m benchmarks.cpu.demo $(ON_DATA)

test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --timeout 300 --numprocesses 2 --dist worksteal -m "not slow"

# Several nodes, killed processes, whole scripts, and other builds of the core.
test-slow: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --timeout 600 --numprocesses 2 --dist worksteal -m slow

# On the GPU if there is one, and otherwise on the stub of tests/support/cuda_stub.
test-gpu: $(VENV)/.test
	OMP_NUM_THREADS=1 $(if $(GPUS),,PYTHONPATH=tests $(BIN)/python -m support.cuda_stub) \
	    $(BIN)/python -m pytest -q --timeout 600 tests/gpu $(if $(GPUS),,--numprocesses 2 --dist worksteal)

gpu-kit:
	$(PYTHON) -m benchmarks.gpu.kit --python $(KIT_PYTHON) \
	    $(or $(ON_DATA),$(if $(FASTLOAD_TEST_DATA),"$(FASTLOAD_TEST_DATA)/photos"))

# With the machine's own torch, and so not in $(VENV).
gpu-report:
	$(PYTHON) benchmarks/gpu_report.py $(ON_DATA) $(if $(OUT),--out "$(OUT)") $(if $(ONLY),--only $(ONLY))

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP) $(OTHER_CPP)

# ThreadSanitizer cannot start under the wide address randomisation of recent kernels.
sanitize: $(VENV)/.build
	$(CMAKE) -G Ninja -B build/address -DFASTLOAD_SANITIZE=address,undefined
	$(CMAKE) -G Ninja -B build/thread -DFASTLOAD_SANITIZE=thread
	$(CMAKE) --build build/address && $(CMAKE) --build build/thread
	build/address/tests & $$(setarch -R true 2>/dev/null && echo setarch -R) build/thread/tests && wait $$!

# Needs clang, with its libFuzzer. An input that fails is saved in build/.
fuzz: $(VENV)/.build
	CXX=clang++ $(CMAKE) -G Ninja -B build/fuzz -DFASTLOAD_SANITIZE=address,undefined -DFASTLOAD_FUZZ=ON
	$(CMAKE) --build build/fuzz && mkdir -p build/corpus
	build/fuzz/tests -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -artifact_prefix=build/ build/corpus

bench: $(VENV)/.test $(VENV)/.peers
	$(BIN)/python -m benchmarks.cpu.compare $(ON_DATA) --workload $(WORKLOAD) $(OPTIONS)

corpus: $(VENV)/.test
	$(BIN)/python -m benchmarks.corpus $(ON_DATA) $(OPTIONS)

# These four need micromamba, except for `make versions OPTIONS=--cheap`.
wheels:
	$(PYTHON) -m scripts.build_wheels $(OPTIONS)

versions: $(VENV)/.test
	$(BIN)/python -m scripts.check_versions $(OPTIONS)

test-aarch64:
	$(PYTHON) -m scripts.check_aarch64

packaging:
	$(PYTHON) -m scripts.check_packaging

clean:
	rm -rf build dist fastload/*.so $(VENV)/.core

$(VENV)/.build: pyproject.toml
	test -e $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --group build
	touch $@

# The core is built into the checkout. That goes on the path as a plain folder, since the back end's
# import hook would hide the copies and the earlier release that tests and benchmarks import.
$(VENV)/.fastload: $(VENV)/.build
	@echo "Installing fastload into $(VENV). The first time, torch is a large download."
	$(PIP) --editable . -Ceditable.mode=inplace -Cwheel.cmake=false
	cd $(VENV)/lib/python*/site-packages && rm -f _editable*fastload* && \
	    echo "$(CURDIR)" | cat - "$(CURDIR)/fastload/_integrations/install/startup/fastload.pth" > fastload.pth
	touch $@

$(VENV)/.core: $(VENV)/.build CMakeLists.txt $(wildcard cmake/*) $(CPP)
	$(CMAKE) -G Ninja -B build/core -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE=$(abspath $(BIN))/python
	$(CMAKE) --build build/core
	$(CMAKE) --install build/core --component core --prefix .
	touch $@

$(VENV)/.test: pyproject.toml | install
	$(PIP) --group test
	$(BIN)/python scripts/install_dali.py
	touch $@

$(VENV)/.lint: pyproject.toml | install
	$(PIP) --group lint
	touch $@

# These would disturb the environment, so each gets a folder of its own. FFCV compiles against
# OpenCV and libturbojpeg. Where one does not install, the benchmark says so.
$(VENV)/.peers: | install
	-CC="$(CC) -march=native" $(PIP) --no-deps --upgrade --target $(VENV)/peers/pillow-simd pillow-simd
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/ffcv ffcv numba llvmlite \
	    opencv-python-headless fastargs terminaltables pytorch_pfn_extras assertpy
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/turboloader turboloader
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/spdl spdl spdl-core spdl-io
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/litdata litdata tifffile
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/released "git+file://$(CURDIR)@$(RELEASED)"
	touch $@
