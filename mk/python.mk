# The Python package. Only its own targets run Python, so the rest builds without it.

.PHONY: python demo

PACKAGE := $(BUILD)/python/tensord
PYTHON_OBJECTS := $(call objects,$(wildcard client/python/core/*.c))
PYTHON_CPPFLAGS = -DPy_LIMITED_API=0x030b0000 \
	-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_SOURCES := $(wildcard $(addprefix client/python/tensord/,*.py */*.py *.pyi py.typed))

python: ## Lay out the Python package in build/python
python: $(PACKAGE)/_core.abi3.so $(PYTHON_SOURCES:client/python/tensord/%=$(PACKAGE)/%)
python: $(PACKAGE)/bin/tensord $(PACKAGE)/bin/tensorctl

$(PYTHON_OBJECTS): private TD_CPPFLAGS += $(PYTHON_CPPFLAGS)

# libtensord's symbols stay private, so that another copy of it in the process cannot take their place.
$(PACKAGE)/_core.abi3.so: $(PYTHON_OBJECTS) $(BUILD)/obj/formats.a $(BUILD)/libtensord.a
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,--exclude-libs,ALL -o $@ $^ $(call libs,libprotobuf-c) $(FORMATS_LIBS)

$(PACKAGE)/bin/%: $(BUILD)/%
	install -D $< $@

$(PACKAGE)/%: client/python/tensord/%
	install -D -m 644 $< $@

# RUN_PYTHON runs Python with the package on its path. Python is not built with a sanitizer, so the runtime is preloaded,
# and after it libstdc++, whose exceptions it intercepts.
preload = LD_PRELOAD="$(foreach library,$(1) libstdc++.so,$(shell $(CC) -print-file-name=$(library)))"
ifeq ($(SANITIZE),address)
# Python frees little at exit, so leaks are looked for only in the programs that have a file of options here.
LEAK_CHECKS := $(BUILD)/leak-checks
SANITIZED_PYTHON = $(call preload,libasan.so) PYTHONMALLOC=$(or $(PYTHONMALLOC),malloc) \
	ASAN_OPTIONS=detect_leaks=0:include_if_exists=$(abspath $(LEAK_CHECKS))/%b
python: $(LEAK_CHECKS)/tensord $(LEAK_CHECKS)/tensorctl
$(LEAK_CHECKS)/%:
	@mkdir -p $(@D)
	echo detect_leaks=1 > $@
else ifeq ($(SANITIZE),thread)
SANITIZED_PYTHON = $(call preload,libtsan.so)
# A race ends its process there and then. By default, a process with threads also sleeps for a second as it exits.
export TSAN_OPTIONS := halt_on_error=1:atexit_sleep_ms=0:$(TSAN_OPTIONS)
endif
# Byte code is kept under build/, even where the environment forbids it beside the sources: PyTorch is slow to compile.
BYTE_CODE = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abspath build/pycache)
RUN_PYTHON = env $(BYTE_CODE) PYTHONPATH=$(abspath $(BUILD)/python) $(SANITIZED_PYTHON) $(PYTHON)

demo: python ## Run examples/demo.py on generated data, or on the weights of MODEL=distilbert/distilgpt2
	$(RUN_PYTHON) examples/demo.py $(if $(MODEL),--model $(MODEL))
