# Benchmarks. PyTorch and TensorFlow take several GB, so they get an environment apart from the tests'.

.PHONY: bench bench-restart bench-loading bench-limits bench-stalls

BENCH_ENV ?= build/bench-env

$(BENCH_ENV)/peers-installed: tests/bench/requirements.txt
	test -x $(BENCH_ENV)/bin/python || $(PYTHON) -m venv $(BENCH_ENV)
	$(BENCH_ENV)/bin/python -m pip install --quiet --requirement $<
	$(BENCH_ENV)/bin/hf download --quiet sentence-transformers/all-MiniLM-L6-v2 config.json model.safetensors
	@touch $@

BENCH_PROGRAMS := $(addprefix $(BUILD)/tests/bench/,copy echo exchange small_ops)
$(BENCH_PROGRAMS): $(BUILD)/tests/bench/%: $(call objects,tests/bench/c/%.c tests/bench/c/measure.c) $(BUILD)/libtensord.a
	@mkdir -p $(@D)
	$(LINK) -Wl,--as-needed -o $@ $^ $(LIBRARY_LIBS) $(call libs,libuv) -lm

bench: python $(BENCH_PROGRAMS) $(BENCH_ENV)/peers-installed ## Time tensord beside its peers; BENCH_FLAGS=--help
	@tests/bench/install-redis $(BENCH_ENV)/bin
	@PATH="$$PATH:$(abspath $(BENCH_ENV))/bin" $(RUN_PYTHON) tests/bench/run.py \
		--peer-python $(BENCH_ENV)/bin/python $(BENCH_FLAGS)

bench-restart: python ## Time a recovery beside putting the tensors again, and publishes with and without the journal
	@$(RUN_PYTHON) tests/bench/restart.py $(BENCH_FLAGS)

bench-loading: python ## Time loading distilgpt2, and getting it in a second process
	@$(RUN_PYTHON) tests/bench/checkpoints.py $(BENCH_FLAGS)

bench-limits: python ## Show what ten times the size costs, along each dimension
	@$(RUN_PYTHON) tests/bench/scaling.py $(BENCH_FLAGS)

bench-stalls: python ## Show how long each kind of large request keeps another client waiting
	@$(RUN_PYTHON) tests/bench/stalls.py $(BENCH_FLAGS)
