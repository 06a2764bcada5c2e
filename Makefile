BIN := .venv/bin
DEMO := demo/$(shell date +%Y%m%d-%H%M%S)
INSTALLED := $(shell find launch scripts config urdf checkpoints -type f -not -name '*.pyc')

.PHONY: setup demo test lint soak bench bench-live

# An editable install has no bytecode. Where Python may not write any, each node would compile it anew.
setup: .venv/installed
	@$(BIN)/python -m compileall -q aloha_act

.venv/installed: pyproject.toml setup.py constraints.txt .python-version $(INSTALLED)
	tools/setup.sh
	touch $@

demo: setup
	$(BIN)/aloha-act launch teleop dataset:=$(DEMO)/teleop episodes:=1
	$(BIN)/aloha-act launch rollout policy:=example trials:=1 dataset:=$(DEMO)/rollout bag:=$(DEMO)/bag
	@$(BIN)/aloha-act episodes list $(DEMO)
	@$(BIN)/aloha-act episodes video $(DEMO)/rollout/episode_0.hdf5

test: setup
	tools/isolated.sh $(BIN)/python -m pytest $(TESTS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# SOAK may give --minutes and --seed.
soak: setup
	tools/isolated.sh $(BIN)/python benchmarks/soak.py $(SOAK)

# ROWS may name some of: inference training simulation start. LeRobot needs Python 3.12 or later.
LEROBOT_PYTHON ?= $(BIN)/python

bench: setup .bench/lerobot/installed
	$(BIN)/python benchmarks/compare.py $(ROWS)

bench-live: setup
	tools/isolated.sh $(BIN)/python benchmarks/live.py start teleop inference

.bench/lerobot/installed:
	$(LEROBOT_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet lerobot==0.7.1
	touch $@
