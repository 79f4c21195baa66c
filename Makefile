PYTHON ?= python3
BIN := .venv/bin
NODE_BIN := node_modules/.bin

.PHONY: install train test quick lint format docs

install: .venv/.installed

.venv/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci

train: install
	$(BIN)/python -m monai.bundle run training --config_file bundles/cell_segmentation/configs/train.json

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

quick: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

lint: install node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(NODE_BIN)/biome ci --error-on-warnings
	$(NODE_BIN)/tsc
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install node_modules/.package-lock.json
	$(BIN)/ruff format .
	$(NODE_BIN)/biome check --write

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
