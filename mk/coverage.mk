# How good the tests are: which lines they run, and whether they notice deliberate bugs.

.PHONY: coverage coverage-report mutants

COVERED := build/coverage
COVERAGE_FLAGS := BUILD=$(COVERED) LTO= CFLAGS="-O1 -g1 --coverage -fprofile-update=atomic" \
	LDFLAGS=-Wl,--exclude-libs,libgcov.a

coverage: ## Run the tests, and see that they reach 90% of the lines in each part
	$(PYTHON) -m pip install --quiet --disable-pip-version-check 'coverage>=7.10'
	$(MAKE) $(JOBS) test-programs $(COVERAGE_FLAGS)
	find $(COVERED) \( -name '*.gcda' -o -name 'python-lines*' \) -delete
	COVERAGE_PROCESS_START=$(abspath pyproject.toml) COVERAGE_FILE=$(abspath $(COVERED))/python-lines \
		$(MAKE) test-build $(COVERAGE_FLAGS)
	$(MAKE) coverage-report

coverage-report:
	$(PYTHON) scripts/line_coverage.py $(COVERED)

mutants: ## Put five bugs into a copy of the tree, one at a time, and see that make test fails; BUGS picks some
	MAKEFLAGS= $(PYTHON) tests/mutants/run.py build/mutants $(BUGS)
