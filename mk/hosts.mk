# Training across hosts, which are network namespaces that the tests make.

.PHONY: test-hosts

test-hosts: all python ## Train on two hosts, and kill a worker and cut the link; needs make setup-torch and iproute2
	unshare --net $$([ $$(id -u) = 0 ] || echo --map-root-user) \
		$(RUN_PYTHON) -m pytest tests/integration/torch/two_hosts.py $(PYTEST_FLAGS)
