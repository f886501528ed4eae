# Installing and packaging. docs/install.md describes them, and scripts/install lists what goes where.

.PHONY: man install uninstall deb wheel tested-deb test-install

VERSION := $(shell sed -n 's/.*TD_VERSION "\(.*\)"/\1/p' proto/protocol.h)

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),,$(PREFIX))/etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
# systemd looks here under /usr, /usr/local and ~/.local alike.
USERUNITDIR ?= $(DATADIR)/systemd/user
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
ZSHDIR ?= $(DATADIR)/zsh/site-functions
# Where packages go.
DIST ?= dist

quoted = '$(subst ','\'',$(1))'
INSTALLER = $(foreach name,BUILD VERSION SONAME DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR SYSCONFDIR UNITDIR \
	USERUNITDIR SYSUSERSDIR ZSHDIR,$(name)=$(call quoted,$($(name)))) scripts/install

# They are part of `all`, so that `sudo make install` has nothing left to build.
all: man
man: $(patsubst %.scd,$(BUILD)/%,$(wildcard man/*.scd))

$(BUILD)/man/%: man/%.scd man/expand.awk systemd/tensord.conf $(BUILD)/tensord $(BUILD)/tensorctl
	@mkdir -p $(@D)
	awk -v programs=$(BUILD) -f man/expand.awk $< > $@.scd
	scdoc < $@.scd > $@

install: all ## Install under PREFIX, which is /usr/local, and inside DESTDIR
	@$(INSTALLER) install

uninstall: ## Remove what install put there, except an edited configuration
	@$(INSTALLER) uninstall

DEB_VERSION ?= $(VERSION)
deb: ## Build Debian packages into dist/
	NVCC=$(NVCC) CUDA_BUILD=$(CUDA_BUILD) scripts/build-deb $(DEB_VERSION) $(BUILD)/deb $(DIST)

wheel: ## Build a self-contained wheel into dist/
	$(MAKE) $(JOBS) python
	TENSORD_PACKAGE=$(PACKAGE) $(PYTHON) scripts/build_wheel.py $(DIST)

# `make test-install test-systemd` builds them once for both.
tested-deb:
	$(MAKE) deb DIST=$(BUILD)/dist

test-install: tested-deb ## Check make install, the Debian packages, the wheel and pip, outside the checkout
	$(MAKE) $(JOBS) all python
	$(MAKE) wheel DIST=$(BUILD)/dist
	$(PYTHON) -m pytest --timeout 600 $(wildcard tests/install/check_*.py) $(PYTEST_FLAGS)
