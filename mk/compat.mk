# The recordings that hold a release to what earlier ones promised.

.PHONY: record-compat

record-compat: all python ## Add new public surface to tests/compat, and a new version's stored data
	cd tests && $(subst $(PYTHON),$(abspath $(PYTHON)),$(RUN_PYTHON)) -m compat.record
