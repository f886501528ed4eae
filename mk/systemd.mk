# The Debian package under real systemd, in qemu.

.PHONY: test-systemd

GUEST := $(BUILD)/systemd

$(GUEST)/holder: $(call objects,tests/systemd/holder.c) $(BUILD)/libtensord.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBRARY_LIBS)

test-systemd: tested-deb $(GUEST)/holder ## Install the package under real systemd in qemu, and test the service; needs root
	tests/systemd/make-root $(GUEST)/root $(BUILD)/dist/tensord_*.deb
	$(PYTHON) -m pytest tests/systemd/check_service.py $(PYTEST_FLAGS)
