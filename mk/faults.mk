# The library with which tests/faults makes calls fail in the daemon and in the Python package, just as they are built.

FAULTS_SHIM := $(BUILD)/tests/faults/libfaults.so
FAULTS_OBJECTS := $(call objects,$(wildcard tests/faults/shim/*.c))

# It is preloaded into the shell that starts a daemon too, so it needs no sanitizer's runtime.
$(FAULTS_OBJECTS): private TD_CFLAGS += -fno-sanitize=all
$(FAULTS_SHIM): $(FAULTS_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -ldl

test-programs: $(FAULTS_SHIM)
