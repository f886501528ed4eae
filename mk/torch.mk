# PyTorch and the other libraries that tests and examples use tensord with. The tests skip without them, except in CI.

.PHONY: setup-torch

# PyPI's only build for Linux cannot load without CUDA's libraries. uv fetches them all in parallel, which pip does not.
setup-torch: ## Add PyTorch, and the other libraries of tests and examples, to the Python environment (5 GB)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check uv
	$(PYTHON) -m uv pip install --quiet --no-cache --python $(PYTHON) --requirement examples/requirements.txt \
		--requirement tests/requirements.txt
	$(PYTHON) -m uv pip install --quiet --no-cache --python $(PYTHON) --target $(VENV)/oldest-numpy \
		numpy==1.26.0 ml_dtypes==0.4.0
