PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reports test lint lab

reports: $(READY)
	$(BIN)/mer report

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(READY)
	$(BIN)/jupyter lab --allow-root notebooks  # root is the only user in many containers

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
