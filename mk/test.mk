# Tests. Each tests/unit/PART/test_*.c is a CMocka program, linked with the other sources in its folder and that part.

.PHONY: test test-release test-address test-thread test-build test-programs test-unit test-python test-long

# Where tests and benchmarks find the programs.
export TENSORD_BUILD := $(abspath $(BUILD))

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/test_*.c))
unit_helpers = $(call objects,$(filter-out tests/unit/$(1)/test_%,$(wildcard tests/unit/$(1)/*.c)))

define unit_rule
$(BUILD)/tests/unit/$(1)/test_%: $(BUILD)/obj/tests/unit/$(1)/test_%.o $(call unit_helpers,$(1)) $(2)
	@mkdir -p $$(@D)
	$$(LINK) -o $$@ $$^ $$(call libs,cmocka) $$(DAEMON_LIBS)
endef
$(eval $(call unit_rule,proto,$(BUILD)/obj/proto.a))
$(eval $(call unit_rule,kernels,$(BUILD)/obj/kernels.a $(BUILD)/obj/proto.a))
$(eval $(call unit_rule,daemon,$(DAEMON_ARCHIVES)))
$(eval $(call unit_rule,client,$(BUILD)/libtensord.a))
$(BUILD)/tests/unit/client/test_memory: private override LDFLAGS += -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc

# Building is parallel. SIDE_BY_SIDE=1 runs the two builds' tests at once, and prints the output of each when it ends.
test: ## Run every test, as built for release and then under ASan and UBSan
	$(MAKE) $(JOBS) test-programs
	$(MAKE) $(JOBS) test-programs SANITIZE=address
	$(MAKE) $(if $(SIDE_BY_SIDE),-j2 --keep-going --output-sync=recurse,-j1) test-release test-address

test-release:
	$(MAKE) test-build

# Under ASan, Python gets slower the longer it runs, and each of its forks too. So each folder has a process of its own.
# Only the package's own tests need ASan to watch Python's objects as well.
# tests/gpu is last, so that beside the release build's tests it finds PoCL's kernels compiled.
PYTEST_FOLDERS := $(sort $(dir $(wildcard tests/*/test_*.py tests/integration/*/test_*.py)))
PYTEST_PARTS := $(filter-out tests/gpu/,$(PYTEST_FOLDERS)) tests/gpu/
test-address:
	$(MAKE) test-unit SANITIZE=address
	@status=0; for part in $(PYTEST_PARTS); do \
		$(MAKE) -s test-python SANITIZE=address PYTEST_FLAGS="$(PYTEST_FLAGS) $$(echo $${part}test_*.py)" \
			PYTHONMALLOC=$$([ $$part = tests/integration/python/ ] && echo malloc || echo pymalloc) || status=1; \
	done; exit $$status

# Threads of libtensord, of Python, of the GPU devices and of the workers. The sanitizer cannot see into PoCL.
THREADED_UNIT_TESTS = $(patsubst %.c,build/thread/%,tests/unit/daemon/test_workers.c \
	$(shell grep -l pthread_create tests/unit/*/test_*.c))
THREADED_TESTS := $(patsubst %,tests/integration/python/test_%.py,concurrency aio prefetching) \
	$(patsubst %,tests/gpu/test_%.py,devices faults) tests/integration/daemon/test_ring.py \
	tests/conformance/test_numpy.py::test_a_sum_does_not_depend_on_the_thread_count \
	tests/conformance/test_numpy.py::test_random_chains_of_ops_in_small_chunks
test-thread: ## Run the tests of threads under ThreadSanitizer
	$(MAKE) $(JOBS) SANITIZE=thread all python cuda-emulator $(THREADED_UNIT_TESTS)
	$(MAKE) SANITIZE=thread test-unit UNIT_TESTS="$(THREADED_UNIT_TESTS)"
	$(MAKE) SANITIZE=thread --old-file=test-programs test-python \
		PYTEST_FLAGS="$(THREADED_TESTS) -k 'not opencl' $(PYTEST_FLAGS)"

test-build: ## Run every test on one build; SANITIZE=address or thread picks it
	$(MAKE) $(JOBS) test-programs
	$(MAKE) test-unit
	$(MAKE) test-python

# Other parts add what their tests need.
test-programs: all python $(UNIT_TESTS)

test-unit: all $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do echo "$$test"; $$test; done

test-python: test-programs
	$(RUN_PYTHON) -m pytest $(PYTEST_FLAGS)

test-long: ## Run the tests that take minutes
	$(MAKE) $(JOBS) test-programs
	$(MAKE) test-python PYTEST_FLAGS="-m long -s --timeout 1800"
