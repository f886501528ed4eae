# The jobs and their CPU kernels. Only *_avx2.c may use AVX2, so the binary runs on any x86-64.

CPU_SOURCES := $(wildcard kernels/*.c kernels/cpu/*.c)
ifeq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
CPU_SOURCES := $(filter-out %_avx2.c,$(CPU_SOURCES))
endif

# Lets a square root be one instruction.
$(BUILD)/obj/kernels/%.o: TD_CFLAGS += -fno-math-errno
# A short loop that straddles two blocks of instructions is up to a fifth slower.
$(BUILD)/obj/kernels/cpu/apply.o $(BUILD)/obj/kernels/cpu/apply_avx2.o: TD_CFLAGS += -falign-loops=32
$(BUILD)/obj/%_avx2.o: TD_CFLAGS += -mavx2 -mf16c
$(BUILD)/obj/kernels.a: $(call objects,$(CPU_SOURCES))
