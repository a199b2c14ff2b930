# Short names for the CMake build.
#
#   make           build into build/: programs in bin/, libraries in lib/
#   make demo      install what is missing, build, and move a KV cache between two agents
#   make test      install what is missing, build, and run the tests
#   make check     build and run the tests, installing nothing
#   make vllm      install real vLLM for CPUs, and Plait's wheel beside it, and test them; needs root
#   make wheel     build the sdist and the manylinux wheel into build/dist/
#   make asan      run the C tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   make tsan      run the C tests under ThreadSanitizer
#   make fuzz      run each fuzzer for FUZZ_SECONDS; FUZZERS=target picks some
#   make lint      check formatting and run the linters; `make format` fixes the formatting
#   make install   install what is missing, build, and install under PREFIX, through sudo if needed

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
# The tests mostly wait, so a few can run at once even on two cores.
TEST_JOBS ?= 2
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 60
FUZZERS ?=

# A build directory keeps the generator that it was made with.
generator = $(if $(wildcard $(BUILD)/CMakeCache.txt),,$(if $(shell command -v ninja),-G Ninja))
# The shell looks, since make would not notice a venv made during this run.
python = $$(test -x .venv/bin/python && echo .venv/bin/python || echo python3)
# Older sanitizer runtimes crash under the address randomisation of newer kernels.
fixed_addresses = $(shell setarch -R true 2>/dev/null && echo setarch -R)

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all configure demo test check check-c vllm vllm-install wheel asan tsan fuzz lint format install clean

all: configure
	cmake --build $(BUILD) -j $(JOBS)

configure:
	cmake -S . -B $(BUILD) $(generator) $(CMAKE_FLAGS)

demo:
	tools/setup build
	$(MAKE) configure
	cmake --build $(BUILD) -j $(JOBS) --target programs
	$(BUILD)/bin/plait demo

test:
	tools/setup build test torch peers ray verl wheel
	$(MAKE) check

check: check-c
	PLAIT_BUILD_DIR=$(abspath $(BUILD)) $(python) -m pytest --numprocesses $(TEST_JOBS) --dist loadfile

check-c: all
	$(launcher) ctest --test-dir $(BUILD) --output-on-failure --parallel $(TEST_JOBS)

vllm: vllm-install
	PLAIT_BUILD_DIR=$(abspath $(BUILD)) $(python) -m pytest tests/vllm

# This vLLM runs on CPUs, so the wheel goes without the GPU's kernels.
vllm-install:
	tools/setup build test vllm
	$(python) -m pip install --quiet --no-build-isolation --upgrade --target $(BUILD)/vllm/packages \
	    --config-settings build-dir=$(BUILD)/vllm/wheel --config-settings cmake.define.PLAIT_KERNEL=OFF .

wheel:
	tools/setup wheel
	tools/build_wheel.py $(BUILD)/dist

asan: sanitizers = address,undefined
tsan: sanitizers = thread
asan tsan:
	tools/setup build test peers
	UBSAN_OPTIONS=print_stacktrace=1:$$UBSAN_OPTIONS $(MAKE) check-c BUILD=$(BUILD)-$@ \
	    CMAKE_FLAGS="$(CMAKE_FLAGS) -DPLAIT_SANITIZE=$(sanitizers)" launcher="$(fixed_addresses)"

fuzz:
	tools/setup build python fuzz
	$(MAKE) configure
	cmake --build $(BUILD) -j $(JOBS) --target plait_python
	$(MAKE) configure BUILD=$(BUILD)-fuzz CMAKE_FLAGS="$(CMAKE_FLAGS) -DCMAKE_C_COMPILER=clang \
	    -DPLAIT_SANITIZE=address,undefined -DPLAIT_FUZZ=ON"
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target fuzzers
	$(fixed_addresses) tests/fuzz/run $(BUILD)-fuzz $(FUZZ_SECONDS) $(FUZZERS)

lint:
	tools/setup build test lint
	$(MAKE) configure
	tools/lint check $(BUILD)

format:
	tools/setup lint
	tools/lint format

install:
	tools/setup build
	$(MAKE) all
	tools/install $(BUILD) $(PREFIX)

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz
