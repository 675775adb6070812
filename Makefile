PYTHON ?= python3
VENV ?= .venv
WORKLOAD ?= originals
RELEASED ?= 1830321
FUZZ_SECONDS ?= 1200
KIT_PYTHON ?= 3.12
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
ON_DATA := $(if $(DATA),"$(DATA)")

BINDINGS := $(wildcard csrc/python/*.cpp)
CORE := $(filter-out $(BINDINGS),$(wildcard csrc/*/*.cpp))
NATIVE_TESTS := $(wildcard tests/native/*.cpp)
FUZZ_TARGET := tests/native/fuzz/decoders.cpp
HEADERS := $(wildcard csrc/*/*.h tests/native/*.h)
STUB := $(wildcard $(addprefix tests/support/cuda_stub/,*.cpp *.h))
# The tests start many interpreters, and without bytecode each would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE
GPUS = $(shell nvidia-smi -L 2>/dev/null | grep ^GPU)

.PHONY: install demo test test-slow test-gpu gpu-kit gpu-report lint sanitize fuzz bench corpus packaging clean libjpeg

install: $(VENV)/.fastload

demo: install
	$(BIN)/python -m benchmarks.cpu.demo $(ON_DATA)

test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --timeout 300 --numprocesses 2 --dist worksteal -m "not slow"

# Several nodes, and other builds of the core.
test-slow: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --timeout 600 --numprocesses 2 -m slow

# On the GPU if there is one, and otherwise on the stub of tests/support/cuda_stub.
test-gpu: $(VENV)/.test
	OMP_NUM_THREADS=1 $(if $(GPUS),,PYTHONPATH=tests $(BIN)/python -m support.cuda_stub) \
	    $(BIN)/python -m pytest -q --timeout 600 tests/gpu $(if $(GPUS),,--numprocesses 2 --dist worksteal)

gpu-kit: libjpeg
	$(PYTHON) -m benchmarks.gpu.kit --python $(KIT_PYTHON) \
	    $(or $(ON_DATA),$(if $(FASTLOAD_TEST_DATA),"$(FASTLOAD_TEST_DATA)/photos"))

# With the machine's own torch, and so not in $(VENV).
gpu-report:
	$(PYTHON) benchmarks/gpu_report.py $(ON_DATA) $(if $(OUT),--out "$(OUT)") $(if $(ONLY),--only $(ONLY))

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CORE) $(BINDINGS) $(NATIVE_TESTS) $(FUZZ_TARGET) $(HEADERS) $(STUB) benchmarks/storage/*.c

# ThreadSanitizer cannot start under the wide address randomisation of recent kernels.
sanitize: build/tests-address build/tests-thread
	build/tests-address
	if setarch -R true 2>/dev/null; then setarch -R build/tests-thread; else build/tests-thread; fi

# Needs clang, with its libFuzzer. An input that fails is saved in build/.
fuzz: build/fuzzer
	mkdir -p build/corpus
	build/fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -artifact_prefix=build/ build/corpus

bench: $(VENV)/.test $(VENV)/.peers
	$(BIN)/python -m benchmarks.cpu.compare $(ON_DATA) --workload $(WORKLOAD) $(OPTIONS)

corpus: $(VENV)/.test
	$(BIN)/python -m benchmarks.corpus $(ON_DATA) $(OPTIONS)

packaging:
	$(PYTHON) scripts/check_packaging.py

clean:
	rm -rf build fastload/*.so $(VENV)/.fastload

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.fastload: pyproject.toml setup.py $(CORE) $(BINDINGS) $(wildcard csrc/*/*.h) | $(BIN)/python
	scripts/install-libjpeg.sh
	$(PIP) "pip>=25.1"
	@echo "Building fastload into $(VENV). The first time, torch is a large download."
	$(PIP) --editable .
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
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/litdata litdata tifffile
	-$(PIP) --no-deps --upgrade --target $(VENV)/peers/released "git+file://$(CURDIR)@$(RELEASED)"
	touch $@

libjpeg:
	@scripts/install-libjpeg.sh

CHECKED := -std=c++17 -O1 -g1 -Wall -Wextra -Werror -Wno-missing-field-initializers -pthread \
    -ffp-contract=off -fno-sanitize-recover=all -DFASTLOAD_LIBJPEG -Icsrc
DECODERS := -ljpeg -lpng -lz

# The C++ tests as build/tests-$(1), under the sanitizers $(2).
define sanitized
build/$(1)/%.o: %.cpp | libjpeg
	@mkdir -p $$(@D)
	$$(CXX) $$(CHECKED) -fsanitize=$(2) $$(CXXFLAGS) -MMD -MP -c $$< -o $$@

build/tests-$(1): $$(patsubst %.cpp,build/$(1)/%.o,$$(CORE) $$(NATIVE_TESTS))
	$$(CXX) -pthread -fsanitize=$(2) $$^ $$(LDFLAGS) $$(DECODERS) -o $$@
endef

COMMA := ,
$(eval $(call sanitized,address,address$$(COMMA)undefined))
$(eval $(call sanitized,thread,thread))

# Tracing comparisons makes a run several times slower, and a JPEG has no long magic numbers.
build/fuzz/%.o: %.cpp | libjpeg
	@mkdir -p $(@D)
	clang++ $(CHECKED) -O2 -fsanitize=address,undefined $(if $(filter csrc/%,$<),$(COVERAGE)) \
	    -D__SANITIZE_ADDRESS__ -MMD -MP -c $< -o $@
COVERAGE := -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp

build/fuzzer: $(patsubst %.cpp,build/fuzz/%.o,$(CORE) $(FUZZ_TARGET))
	clang++ -pthread -fsanitize=fuzzer,address,undefined $^ $(DECODERS) -o $@

-include $(wildcard build/*/csrc/*/*.d build/*/tests/native/*.d build/*/tests/native/*/*.d)
