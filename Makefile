# Each target sets up what it needs, given Python 3.11 or later. Versions come from requirements.lock.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check
EXTRAS = aws,grpc,demo

.PHONY: install demo test bench compare faults soak lint lock

install: .venv/installed

demo: .venv/installed
	.venv/bin/nodetide demo

# Each worker runs a control plane of its own, and mostly waits for it, so even two cores keep four busy.
test: .venv/installed-dev
	.venv/bin/pytest --numprocesses=4 --dist=worksteal

bench: .venv/installed-dev
	.venv/bin/python -m benchmarks
	.venv/bin/python -m benchmarks.everyday
	.venv/bin/python -m benchmarks.what_if
	.venv/bin/python -m benchmarks.replay

# Live cases for any autoscaler, such as ARGS='fanout --command=./cluster-autoscaler'. See docs/benchmarks.md.
compare: .venv/installed-dev
	.venv/bin/python -m benchmarks.compare $(ARGS)

# Long runs through injected faults, and half an hour of churn. docs/faults.md describes both.
RUNS ?= 50
FIRST_SEED ?= 1
SIDE_BY_SIDE ?= 5
faults: .venv/installed-dev
	FAULT_RUNS=$(RUNS) FAULT_FIRST_SEED=$(FIRST_SEED) .venv/bin/pytest tests/cluster/test_faults.py -k long_run \
		--numprocesses=$(SIDE_BY_SIDE) --dist=worksteal

soak: .venv/installed-dev
	.venv/bin/python -m benchmarks.soak

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Pins that still fit are kept. Delete requirements.lock first to move to the newest versions.
lock: | .venv/bin/pip
	$(INSTALL) uv
	.venv/bin/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version=3.11 \
		--custom-compile-command='make lock' --no-annotate --output-file=requirements.lock

.venv/bin/pip:
	$(or $(PYTHON),$(error Python 3.11 or later was not found: name it with PYTHON=/path/to/python)) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | .venv/bin/pip
	$(INSTALL) --constraint=requirements.lock --editable='.[$(EXTRAS)]'
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | .venv/bin/pip
	$(INSTALL) --constraint=requirements.lock --editable='.[$(EXTRAS),dev]'
	@touch $@ .venv/installed
