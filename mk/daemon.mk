# The daemon.

DAEMON_SOURCES := $(wildcard daemon/*/*.c daemon/device/host/*.c)
DAEMON_ARCHIVES := $(addprefix $(BUILD)/obj/,daemon.a kernels.a proto.a)
DAEMON_LIBS = $(call libs,libuv libprotobuf-c) -ldl -lm

$(BUILD)/obj/daemon.a: $(call objects,$(DAEMON_SOURCES)) $(GPU_OBJECTS)

all: $(BUILD)/tensord
$(BUILD)/tensord: $(call objects,daemon/main.c) $(DAEMON_ARCHIVES)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)
