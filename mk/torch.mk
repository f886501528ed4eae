# PyTorch, for the tests and examples that use it. The tests skip without it, except in CI.

.PHONY: setup-torch

# PyPI's only build for Linux cannot load without CUDA's libraries. uv fetches them all in parallel, which pip does not.
setup-torch: ## Add PyTorch, and what else the examples need, to the Python environment (5 GB)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check uv
	$(PYTHON) -m uv pip install --quiet --no-cache --python $(PYTHON) --requirement examples/requirements.txt
