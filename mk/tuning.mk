# Flags for the code that every request passes through.

# GCC clears and copies a struct of a few hundred bytes with `rep stos` and `rep movs`, which are slow to start. They
# took a tenth of a small request's time.
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
ifeq ($(SANITIZE)$(findstring clang,$(shell $(CC) --version)),)
REQUEST_FLAGS := -mmemset-strategy=vector_loop:2048:noalign,libcall:-1:noalign \
	-mmemcpy-strategy=vector_loop:512:noalign,libcall:-1:noalign
endif
endif
$(addprefix $(BUILD)/obj/,daemon/%.o proto/%.o client/lib/%.o): private TD_CFLAGS += $(REQUEST_FLAGS)
