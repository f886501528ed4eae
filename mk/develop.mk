# Setting up beyond `make setup`, linting, and the generated part of the manual.

.PHONY: setup-packages setup-ci lint lint-format lint-includes lint-tidy lint-python format reference

setup-packages: ## Install the tools for make deb and make wheel
	scripts/setup $(VENV) packages

setup-ci: ## Install those, and the heavy tools of some tests: qemu, mmdebstrap, nvcc, a cross-compiler and PyTorch
	scripts/setup $(VENV) ci
	$(MAKE) setup-torch

C_FOLDERS := proto kernels daemon client tests examples
C_FILES = $(shell find $(C_FOLDERS) -name '*.[ch]' -o -name '*.cu' -o -name '*.cl' -o -name '*.cpp')
# A part whose sources need more flags adds them to TIDY_FLAGS for its $(BUILD)/tidy/FOLDER/%.
TIDY_FLAGS = $(TD_CPPFLAGS) -std=c11
TIDIED = $(patsubst %.c,$(BUILD)/tidy/%,$(filter %.c,$(C_FILES)) $(VECTOR_VARIANTS:=.c))
$(BUILD)/tidy/%_avx2: TIDY_FLAGS += $(AVX2_FLAGS)
$(BUILD)/tidy/%_avx512: TIDY_FLAGS += $(AVX512_FLAGS)
$(BUILD)/tidy/client/python/%: TIDY_FLAGS += $(PYTHON_CPPFLAGS)
$(BUILD)/tidy/examples/%: TIDY_FLAGS += -Iclient/lib

lint: lint-format lint-includes lint-python lint-tidy ## Run clang-format, clang-tidy, ruff, mypy and the check of includes

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-includes:
	$(PYTHON) scripts/check_includes.py

lint-tidy:
	@$(MAKE) --no-print-directory --keep-going $(JOBS) $(TIDIED)

# The analyser gives up on a function after this many steps. Its own default, 225000, takes three times as long.
TIDY_STEPS ?= 75000
TIDY_FLAGS += -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)

# These are never written, so every run checks every file.
TIDY = @clang-tidy --quiet $< -- $(TIDY_FLAGS) 2>/dev/null || { echo "clang-tidy: $< failed"; exit 1; }
$(BUILD)/tidy/%: %.c $(WIRE).h
	$(TIDY)
$(BUILD)/tidy/kernels/cpu/vector/%_avx2: kernels/cpu/vector/%.c
	$(TIDY)
$(BUILD)/tidy/kernels/cpu/vector/%_avx512: kernels/cpu/vector/%.c
	$(TIDY)

lint-python:
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

format: ## Format the C and Python code
	@clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format

reference: python ## Write docs/ops.md from the op table
	$(RUN_PYTHON) scripts/ops_reference.py $(BUILD)/tensorctl > $(BUILD)/ops.md
	mv $(BUILD)/ops.md docs/ops.md
