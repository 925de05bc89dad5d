PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

SYSTEM_PACKAGES := build-essential cmake openssh-server openssh-client rsync libzstd1 tcsh fish \
	iproute2 procps gfortran openmpi-bin libopenmpi-dev mpich libmpich-dev pvm pvm-dev \
	slurmctld slurmd slurm-client slurm-wlm-torque munge chromium fonts-dejavu-core

.PHONY: demo test lint bench wheel-check system-packages

# In a home of its own, so that nothing is left in yours.
demo: $(VENV)/.installed
	@scratch=$$(mktemp -d) && cp -R examples/analysis "$$scratch" && cd "$$scratch/analysis" && \
	export HOME="$$scratch" PATH="$(abspath $(BIN)):$$PATH" && \
	{ rvce run && echo && cat out/summary.txt; status=$$?; } ; \
	rvce server stop >/dev/null 2>&1; rm -rf "$$scratch"; exit $$status

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m benchmarks.race $(ARGS)

wheel-check: $(VENV)/.installed
	$(BIN)/python -m tests.installed $(ARGS)

# Debian or Ubuntu, as root.
system-packages:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(SYSTEM_PACKAGES)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
