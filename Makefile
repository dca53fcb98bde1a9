# SPDX-License-Identifier: Apache-2.0
# Every target does its own set-up. `make help` lists them.

OP ?=
CHAPTER ?=
PLATFORM ?= auto
# A platform with an SDK of its own, such as metax, has a build folder of its own.
SDK_PLATFORM = $(filter-out auto cpu cuda,$(PLATFORM))
ifeq ($(origin PLATFORM)$(wildcard backends/platforms/$(PLATFORM).yml),environment)
SDK_PLATFORM =# other tools export a PLATFORM too
endif
BUILD ?= build$(addprefix -,$(SDK_PLATFORM))
ARGS ?=
CMAKE_ARGS ?=
# A compiler working on PyTorch's headers takes up to 2 GB.
JOBS ?= $(shell awk -v n=$$(nproc) '/MemAvailable/ {m = int($$2 / 2e6); print (m < 1 ? 1 : m < n ? m : n)}' /proc/meminfo)

# The Python whose PyTorch is used: .venv if it exists, else python3 if that has PyTorch, else a new .venv.
# For a platform with an SDK of its own, python3.
ifndef PYTHON
PYTHON := $(shell scripts/setup.sh which-python $(SDK_PLATFORM))
endif

FLBENCH = $(BUILD)/bin/flbench
SUBJECT = $(OP) $(addprefix --chapter ,$(CHAPTER))
# These chapters take their models from transformers.
comma = ,
NEEDS_MODELS = $(filter all 15 16 17 18 20 ch15% ch16% ch17% ch18% ch20%,$(subst $(comma), ,$(CHAPTER)))
WITH_MODELS = $(if $(NEEDS_MODELS),PYTHONPATH="$${PYTHONPATH:+$$PYTHONPATH:}$(abspath .tools/chapters)")
TOOLS = .tools/lint
COMPILED_TORCH = $(shell sed -n 's/^set(FLBENCH_COMPILED_TORCH \(.*\))/\1/p' cmake/torch_releases.cmake)
PYTEST = FLBENCH_PREFIX="$(abspath $(BUILD))" PYTHONPATH="$(PYTEST_PATH)" "$(PYTHON)" $(PYTEST_RUNNER) -m pytest -q
PYTEST_PATH = .tools/test:$(abspath .tools/ray)
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
CXX_SOURCES = $(call sources,'*.cpp' '*.h' '*.cu' '*.cuh')

.PHONY: all subject configure models tables test-build lint-tools bench verify doctor validate portable profile test test-all test-card test-torch check format audit-warmup \
	test-cov coverage other-cards install install-tests wheel clean help
.NOTPARALLEL:

all: configure ## Set up and build
	@cmake --build "$(BUILD)" -j $(JOBS) >&2

bench: subject models ## Verify and time: make bench OP=gelu|CHAPTER=7 [PLATFORM=cpu|cuda|metax] [ARGS='--shape 512x512']
	@$(WITH_MODELS) $(FLBENCH) run $(SUBJECT) --platform $(PLATFORM) $(if $(filter --json% --out-dir%,$(ARGS)),,--out-dir runs) $(ARGS)

verify: subject models ## Check kernels on every standard and edge case: make verify [OP=softmax]
	@$(WITH_MODELS) $(FLBENCH) verify $(SUBJECT) --platform $(PLATFORM) $(ARGS)

doctor: all ## Check the platform's set-up, and say how to fix it
	@$(FLBENCH) doctor --platform $(PLATFORM) $(ARGS)

validate: doctor ## Prove a card: doctor, every case of every kernel, then a timed run in runs/
	$(FLBENCH) verify --platform $(PLATFORM)
	$(FLBENCH) run --platform $(PLATFORM) --out-dir runs

portable: all ## Build lib/portable.so, the GPU kernels without PTX, for --kernel
	@cmake --build "$(BUILD)" -j $(JOBS) --target flbench_portable >&2

profile: subject models ## Profile one case: make profile OP=gelu|CHAPTER=7 [ARGS='--tool nsys']
	@$(WITH_MODELS) $(FLBENCH) profile $(SUBJECT) --platform $(PLATFORM) $(ARGS)

test: test-build ## Run the tests; those for the GPU run where there is one
	$(BUILD)/bin/flbench_unit_tests --gtest_brief=1
ifeq ($(ARGS)$(PYTEST_RUNNER),)
	@# Idle OpenMP threads would otherwise spin on the cores that the other tests need.
	OMP_WAIT_POLICY=passive $(PYTEST) -m 'not (slow or alone or gpu)' \
	  -n $(JOBS) --maxprocesses 4 --dist worksteal
	$(PYTEST) -m 'not slow and (alone or gpu)'
else
	$(PYTEST) -m 'not slow' $(ARGS)
endif

test-all: other-cards test ## The same, then the long sweeps, then test-torch
	@scripts/setup.sh group ray "$(PYTHON)"
	$(PYTEST) -m slow $(ARGS)
ifeq ($(ARGS)$(SDK_PLATFORM),)
	$(MAKE) test-torch
endif

test-card: other-cards ## Run every GPU test, or one shard of them: make test-card [SHARD=cases]
	FLBENCH_PREFIX="$(abspath $(BUILD))" PYTHONPATH=.tools/test PYTHON="$(PYTHON)" scripts/test_card.sh $(SHARD)

test-torch: ## Test against the newest PyTorch, and compile against older ones
	scripts/other_torch.sh newest test
	for release in $(COMPILED_TORCH); do scripts/other_torch.sh $$release all || exit; done

check: test-build lint-tools audit-warmup ## Run clang-format, ruff, mypy, clang-tidy and the audit, and check the manual's tables
	@$(TOOLS)/bin/clang-format --dry-run -Werror $(CXX_SOURCES)
	python3 scripts/update_tables.py --check
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy --python-executable "$(PYTHON)"
	"$(PYTHON)" scripts/tidy.py --jobs $(JOBS) "$(BUILD)"

tables: ## Write the manual's tables from reports/published/
	@python3 scripts/update_tables.py

format: lint-tools ## Rewrite the sources in the project's format
	@$(TOOLS)/bin/clang-format -i $(CXX_SOURCES)
	$(TOOLS)/bin/ruff check --quiet --select I --fix
	$(TOOLS)/bin/ruff format

audit-warmup: all ## Check each benchmark's warmup, metrics, variants and result check
	$(FLBENCH) audit --platform $(PLATFORM)

test-cov: ## Run the tests on an instrumented build, then report coverage
	@scripts/setup.sh group coverage "$(PYTHON)"
	@# So that the device's tests, which run in subprocesses, are measured too.
	@echo 'import coverage; coverage.process_startup()' > .tools/coverage/sitecustomize.py
	@mkdir -p build-cov && find build-cov \( -name '*.gcda' -o -name '.coverage*' \) -delete
	COVERAGE_FILE="$(abspath build-cov/.coverage)" $(MAKE) test BUILD=build-cov \
	  CMAKE_ARGS='$(CMAKE_ARGS) -DFLBENCH_COVERAGE=ON -DCMAKE_CXX_FLAGS_RELEASE=-O1' \
	  PYTEST_PATH="$(abspath .tools/test):$(abspath .tools/coverage)" PYTEST_RUNNER='-m coverage run'
	@$(MAKE) --no-print-directory coverage

coverage: ## Report the coverage of the last test-cov, running it if there is none
	@scripts/setup.sh group coverage "$(PYTHON)"
	@if [ -z "$$(find build-cov -name '*.gcda' -print -quit 2>/dev/null)" ]; then \
	  $(MAKE) --no-print-directory test-cov; else scripts/coverage_report.sh "$(PYTHON)" build-cov; fi

install: all ## Copy a relocatable tree: make install PREFIX=/opt/flbench
	cmake --install "$(BUILD)" --strip --prefix "$(or $(PREFIX),$(error give PREFIX))"

install-tests: install other-cards ## The same, with what scripts/test_card.sh needs
	cmake --install "$(BUILD)" --strip --prefix "$(PREFIX)" --component tests

wheel: all ## Pack the build as a wheel, in dist/
	scripts/pack_wheel.sh "$(PYTHON)" "$(BUILD)" dist

clean: ## Remove the builds; runs/ and .venv stay
	rm -rf build build-cov build-torch-* $(addprefix build-,$(SDK_PLATFORM))

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-15s%s\n", $$1, $$2}' Makefile

configure:
ifneq ($(SDK_PLATFORM),)
	@scripts/setup.sh sdk "$(SDK_PLATFORM)" "$(PYTHON)"
endif
	@scripts/setup.sh build "$(PYTHON)" "$(BUILD)" $(CMAKE_ARGS) \
	  $(addprefix -DFLBENCH_GPU_PLATFORM=,$(SDK_PLATFORM)) >&2

# For operators that are named, their families alone.
subject: $(if $(OP),$(if $(CHAPTER),all,configure),all)
ifeq ($(if $(OP),$(CHAPTER),all),)
	@targets=$$(scripts/build_targets.sh "$(BUILD)" "$(or $(SDK_PLATFORM),$(filter cpu cuda,$(PLATFORM)),auto)" $(OP)) && \
	  cmake --build "$(BUILD)" -j $(JOBS) --target $$targets >&2
endif

test-build: all
	@scripts/setup.sh group test "$(PYTHON)"
	@cmake --build "$(BUILD)" -j $(JOBS) --target flbench_tests

# The stand-ins for other cards, which need nvcc.
other-cards: test-build
	@! grep -q '^build flbench_other_cards:' "$(BUILD)/build.ninja" || \
	  cmake --build "$(BUILD)" -j $(JOBS) --target flbench_other_cards

models:
ifneq ($(NEEDS_MODELS),)
	@scripts/setup.sh group chapters "$(PYTHON)"
endif

lint-tools:
	@scripts/setup.sh lint
