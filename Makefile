# Every target marked ## sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 1 2 3
WORKERS ?= 4
BIN = $(VENV)/bin
INSTALLED = $(abspath $(VENV))/installed
export PATH := $(abspath $(BIN)):$(PATH)
unexport PYTHONDONTWRITEBYTECODE  # or each of the tests' many processes compiles its modules anew
RIGGED_PYTEST = tests/rigs run $(VENV)/rigs $(BIN)/python -m pytest
SLURM_PYTEST = tests/rigs slurm $(VENV)/rigs $(BIN)/python -m pytest

.PHONY: demo test test-alone test-slurm test-heavy-pool test-heavy-rest test-versions test-cgroups quick lint bench chaos docs wheel

# NumPy's idle threads spin, on cores that other tests need.
test test-versions quick: export OPENBLAS_NUM_THREADS = 1

demo: $(VENV)/.train  ## a small real sweep, on this machine
	$(BIN)/python generate_commands.py
	./submit.sh demo 5 --backend local
	$(BIN)/htsweep table demo
	$(BIN)/htsweep plot demo --size 7x2.8  # docs/demo.png is a copy of this figure

test: $(VENV)/.train $(VENV)/.test $(VENV)/.azure  ## every test, on a real pool and the other rigs where they can be had
	tests/rigs install $(VENV)/rigs
ifdef ARGS
	$(if $(SLURM),$(SLURM_PYTEST),$(RIGGED_PYTEST)) $(ARGS)
else
	$(RIGGED_PYTEST) -n 6 --dist worksteal -m "not (pool and alone) and not heavy and not slurm"
	$(MAKE) --jobs --output-sync test-slurm test-heavy-pool test-heavy-rest
endif

# The last stage of `test`, each part on a pool of its own.
test-alone:
	$(RIGGED_PYTEST) -m "pool and alone"

test-slurm: test-alone
	$(SLURM_PYTEST) -n 4 --dist worksteal -m slurm

test-heavy-pool:
	$(RIGGED_PYTEST) -m "heavy and pool"

test-heavy-rest:
	$(RIGGED_PYTEST) -m "heavy and not pool" --ignore tests/staging/test_images.py
	tests/rigs bare $(VENV)/rigs $(BIN)/python -m pytest -m "heavy and not pool" tests/staging/test_images.py

# $(call contract,MARKER,VERB OF tests/rigs,SETTING,SCHEDULER AND VERSION). With CI set, a test that lacks its rig fails.
define contract
	$(3) tests/rigs need $(VENV)/rigs $(1)
	$(3) CI=true tests/rigs $(2) $(VENV)/rigs tests/require-version.sh $(4) \
		$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal -m $(1) tests/backends/test_contract.py $(ARGS)
endef

test-versions: $(VENV)/.test  ## the contract tests on the versions of HTCondor and Slurm that `test` does not use
	$(call contract,pool,run,CONDOR_SUITE=trixie,htcondor 23.9)
	$(call contract,slurm,slurm,SLURM_SUITE=bookworm,slurm 22.05)
	$(call contract,slurm,slurm,SLURM_SUITE=forky,slurm 26.05+)

# The guest is slow and cannot write to this folder. So it collects only the files that it needs, compiled beforehand.
GUEST_PYTEST = env CI=true HYPOTHESIS_STORAGE_DIRECTORY=/mnt/hypothesis $(BIN)/python -m pytest \
	-p no:cacheprovider --basetemp /mnt/pytest $$(grep -rl --include '*.py' 'mark\.cgroup' tests) $(ARGS)

test-cgroups: $(VENV)/.test  ## the memory tests on both schedulers, under a kernel with cgroup v2
	tests/rigs need $(VENV)/rigs pool slurm guest
	$(BIN)/python -m compileall -q htsweep
	tests/cgroup-guest run tests/condor-pool run $(GUEST_PYTEST) -m "cgroup and pool"; pool=$$?; \
		CLUSTER_ACCOUNTING=1 tests/cgroup-guest run tests/slurm-cluster run $(GUEST_PYTEST) -m "cgroup and slurm" && exit $$pool

quick: $(VENV)/.test  ## the shorter tests that need neither a pool nor torch
	$(BIN)/python -m pytest -n 3 --dist worksteal -m "not pool and not slurm and not slow" $(ARGS)

lint: $(VENV)/.lint $(VENV)/.azure $(VENV)/.train  ## mypy needs the types of what the source imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/xenon --max-absolute C htsweep  # no function has more than 20 branches
	$(BIN)/lint-imports --no-cache
	shellcheck submit.sh condor/*.sh htsweep/*/*.sh htsweep/*/*/*.sh .ci/run tests/*.sh tests/chaos/run \
		tests/rigs tests/condor-pool tests/slurm-cluster tests/cgroup-guest tests/ssh-access-point tests/elsewhere

# On the test pool, HTCondor 25 takes seconds to start any job, which would hide what htsweep adds.
bench: export CONDOR_SUITE = trixie
bench: wheel $(INSTALLED)/.bench $(VENV)/rliable/.ready  ## beside the hand-written recipe, on a pool of two slots
	tests/rigs need $(VENV)/rigs pool slurm ssh
	PATH=$(INSTALLED)/bin:$$PATH RLIABLE_PYTHON=$(abspath $(VENV))/rliable/bin/python POOL_CPUS=2 \
		tests/condor-pool run python benchmarks/side_by_side.py $(ARGS)

chaos: $(VENV)/.test  ## a thousand runs under every kind of failure at once, for each of SEEDS
	tests/rigs need $(VENV)/rigs pool ssh
	for seed in $(SEEDS); do tests/chaos/run $(VENV)/rigs $$seed || exit; done

docs: $(VENV)/.docs  ## the manual as a site with a search box, in site/; a link that leads nowhere fails it
	$(BIN)/python docs/site/reference.py
	$(BIN)/mkdocs build

# htsweep as users have it, from a wheel. pip replaces a package that it installs from a folder.
wheel: $(INSTALLED)/bin/python
	rm -rf build
	$< -m pip install -q .

$(INSTALLED)/bin/python:
	$(PYTHON) -m venv $(INSTALLED)

$(INSTALLED)/.bench: setup.cfg requirements.txt | wheel
	$(INSTALLED)/bin/python -m pip install -q -r requirements.txt '.[bench]'
	touch $@

# rliable needs an arch that cannot be imported beside pandas 3, so it has an environment of its own.
$(VENV)/rliable/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q rliable==1.2.0 'pandas<3'
	touch $@

$(VENV)/.base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade pip
	$(BIN)/python -m pip install -qq -e .
	touch $@

$(VENV)/.train: $(VENV)/.base requirements.txt
	$(BIN)/python -m pip install -q -r requirements.txt
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.azure $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install -qq -e '.[$*]'
	touch $@
