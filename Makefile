PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WINDOWS := $(abspath $(VENV))/share/windows

SYSTEM_PACKAGES := build-essential cmake openssh-server openssh-client rsync libzstd1 tcsh fish \
	iproute2 procps gfortran openmpi-bin libopenmpi-dev mpich libmpich-dev pvm pvm-dev \
	slurmctld slurmd slurm-client slurm-wlm-torque munge slurmdbd mariadb-server libpmi2-0 \
	chromium fonts-dejavu-core git acl wine wine64

# The tests that start no sshd, scheduler, cluster or browser.
QUICK := tests/core tests/desc tests/sync tests/test_architecture.py tests/jobs/test_store.py \
	tests/cluster/test_dialects.py tests/scheduler/test_policy.py \
	tests/scheduler/test_simulation.py tests/scheduler/test_queue_file.py \
	tests/trace/test_analysis.py tests/trace/test_format.py \
	tests/release/test_surface.py tests/release/test_comparison.py \
	--ignore tests/desc/test_check.py --ignore tests/desc/test_init.py

.PHONY: demo byte-code quick test lint bench wheel-check system-packages windows-python

# In a home of its own, so that nothing is left in yours.
demo: $(VENV)/.installed
	@scratch=$$(mktemp -d) && cp -R examples/analysis "$$scratch" && cd "$$scratch/analysis" && \
	export HOME="$$scratch" PATH="$(abspath $(BIN)):$$PATH" && \
	{ rvce run && echo && cat out/summary.txt; status=$$?; } ; \
	rvce server stop >/dev/null 2>&1; rm -rf "$$scratch"; exit $$status

# An editable install has no byte code, and PYTHONDONTWRITEBYTECODE would slow every command.
byte-code: $(VENV)/.installed
	$(BIN)/python -m compileall -q rvce server grammar

test: byte-code
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

quick: byte-code
	$(BIN)/pytest -n 2 --dist loadfile $(QUICK) $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m benchmarks.race $(ARGS)

wheel-check: $(VENV)/.installed
	$(BIN)/python -m tests.installed $(ARGS)

# For the tests under Wine, in whose release 8 later builds of these three do not load.
windows-python: $(VENV)/.installed
	micromamba create -q -y -p $(WINDOWS) -c conda-forge --platform win-64 python=3.11
	rm -rf $(WINDOWS)/lib  # which Wine would confuse with Lib
	$(BIN)/python -m pip install --quiet --no-compile --no-warn-conflicts --platform win_amd64 \
		--python-version 3.11 --only-binary=:all: --target $(WINDOWS)/Lib/site-packages \
		cryptography==42.0.5 bcrypt==4.1.2 pydantic==2.7.1 colorama $$($(BIN)/python -c \
		'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')

# Debian or Ubuntu, as root.
system-packages:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(SYSTEM_PACKAGES)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
