# `make help` lists the targets. Each part's rules are in mk/.

# A sanitizer's reports need only line numbers, and it compiles in under half the time this way.
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)
PKG_CONFIG ?= pkg-config
# SANITIZE=address (with UBSan) or SANITIZE=thread builds into a folder of its own.
BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
# A packager whose compiler has newer warnings can say WERROR=.
WERROR ?= -Werror

JOBS := $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# The rules depend on the tools that setup installs, so the goals beside it get a make of their own.
ifneq ($(filter setup,$(MAKECMDGOALS)),)
.NOTPARALLEL:
.PHONY: $(MAKECMDGOALS)
setup: ## Install the system packages, and a Python environment in .venv
	scripts/setup $(VENV)
$(filter-out setup,$(MAKECMDGOALS)): setup
	$(MAKE) $(JOBS) $@
else

comma := ,
SANITIZERS := $(if $(filter address,$(SANITIZE)),address$(comma)undefined,$(SANITIZE))
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZERS) -fno-sanitize-recover=all -fno-omit-frame-pointer)
TD_CPPFLAGS := -D_GNU_SOURCE -I. -isystem $(BUILD)/generated
# Fused multiply-adds would make results differ between processors.
TD_CFLAGS := -std=c11 -pthread -fPIC -fvisibility=hidden -ffp-contract=off $(SANITIZE_FLAGS) $(WERROR) \
	-Wall -Wextra -Wconversion -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
LINK = $(CC) -pthread $(SANITIZE_FLAGS) $(CFLAGS) $(LDFLAGS)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
libs = $(shell $(PKG_CONFIG) --libs $(1))

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean help

all: ## Build tensord, tensorctl and libtensord into build/

WIRE := $(BUILD)/generated/proto/tensord.pb-c
$(WIRE).c $(WIRE).h &: proto/tensord.proto
	@mkdir -p $(BUILD)/generated
	protoc-c --c_out=$(BUILD)/generated $<

$(WIRE).o: $(WIRE).c
	$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) -fPIC -fvisibility=hidden $(SANITIZE_FLAGS) $(CFLAGS) -c -o $@ $<

OBJECT_RULES := Makefile mk/tuning.mk mk/kernels.mk
define COMPILE
@mkdir -p $(@D)
$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(TD_CFLAGS) $(CFLAGS) -MD -MP -c -o $@ $<
endef
$(BUILD)/obj/%.o: %.c $(OBJECT_RULES) | $(WIRE).h
	$(COMPILE)

$(BUILD)/%.a:
	@rm -f $@
	$(AR) rcs $@ $^

PROTO_OBJECTS := $(call objects,$(wildcard proto/*.c)) $(WIRE).o
$(BUILD)/obj/proto.a: $(PROTO_OBJECTS)

include mk/kernels.mk mk/gpu.mk mk/daemon.mk mk/client.mk mk/python.mk mk/test.mk mk/bench.mk mk/develop.mk
# The rest need no order among themselves.
include $(filter-out $(MAKEFILE_LIST),$(wildcard mk/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

clean: ## Remove build/
	rm -rf build

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' Makefile mk/*.mk | sed -E 's/:.*## /\t/' | expand -t 16

endif
