# The long runs of tests/model and tests/soak. `make test` has a few seconds of each.

.PHONY: model soak

RUN_TEST_MODULE = $(RUN_PYTHON) -c \
	'import runpy, sys; sys.path[:0] = "tests", "tests/conformance"; runpy.run_module("$(1)", run_name="__main__")'
TRANSPORTS_FLAG = $(if $(TRANSPORTS),--transports $(TRANSPORTS))

model: ## Check STEPS=1000000 random steps against a NumPy model; also SEED=, DEVICES= and TRANSPORTS=
	$(MAKE) $(JOBS) all python cuda-emulator
	$(call RUN_TEST_MODULE,model.run) $(addprefix --steps=,$(STEPS)) $(addprefix --seed=,$(SEED)) \
		$(if $(DEVICES),--devices $(DEVICES)) $(TRANSPORTS_FLAG)

soak: ## Kill clients and their daemon for MINUTES=20, and check that nothing is lost or leaked; also TRANSPORTS=
	$(MAKE) $(JOBS) all python
	$(call RUN_TEST_MODULE,soak.run) $(addprefix --minutes=,$(MINUTES)) $(TRANSPORTS_FLAG)
