# libtensord and tensorctl.

LIBRARY_OBJECTS := $(call objects,$(wildcard client/lib/*/*.c)) $(PROTO_OBJECTS)
LIBRARY_LIBS = $(call libs,libprotobuf-c) -ldl
SONAME := libtensord.so.0

all: $(addprefix $(BUILD)/,tensorctl libtensord.a libtensord.so include/tensord.h)

$(BUILD)/libtensord.a: $(LIBRARY_OBJECTS)

# It is never unloaded, because its fork handlers protect views that may outlive their user.
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS)
	$(LINK) -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/libtensord.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# The installed header stands alone.
$(BUILD)/include/tensord.h: client/lib/tensord.h proto/types.h
	@mkdir -p $(@D)
	sed -e '\|^#include "proto/types.h"$$|{r proto/types.h' -e 'd;}' $< >$@

FORMATS_LIBS = $(call libs,jansson zlib) -lm
$(BUILD)/obj/formats.a: $(call objects,$(wildcard client/formats/*.c))

CLI_OBJECTS := $(call objects,$(wildcard client/cli/*.c client/cli/*/*.c))
$(BUILD)/tensorctl: $(CLI_OBJECTS) $(BUILD)/obj/formats.a $(BUILD)/libtensord.a
	$(LINK) -o $@ $^ $(LIBRARY_LIBS) $(FORMATS_LIBS)

# `tensorctl completion` prints these scripts, so each becomes a list of bytes for an initialiser.
$(BUILD)/obj/client/cli/commands/completion.o $(BUILD)/tidy/client/cli/commands/completion: \
	$(patsubst %,$(BUILD)/generated/%.inc,$(wildcard client/cli/completion/*))
$(BUILD)/generated/client/cli/completion/%.inc: client/cli/completion/%
	@mkdir -p $(@D)
	od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@
