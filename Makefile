PYTHON ?= python3.14
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reports study model quick test lint floors lab

reports: $(READY)
	$(BIN)/mer report

# The study on public data. PEDFE=DIR and FLOW=DIR name copies at hand, and the others are fetched.
study: model
	$(if $(FLOW),,$(BIN)/mer fetch flow public/flow)
	$(BIN)/mer report --params study --data "$(or $(PEDFE),public/pedfe)" --data "$(or $(FLOW),public/flow)"

# A recogniser of negative, positive and surprise that needs no licence.
model: $(READY)
	$(if $(PEDFE),,$(BIN)/mer fetch pedfe public/pedfe)
	$(BIN)/mer train "$(or $(PEDFE),public/pedfe)" --method flow-transfer --out reports/flow-transfer.mer

# Tests run in two processes, where further threads of torch would only get in the way.
quick: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m "not slow"

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The oldest version of each library that pyproject.toml allows. It downloads several GB.
floors:
	$(PYTHON) -m venv --clear .floors
	.floors/bin/python -m pip install --quiet uv
	.floors/bin/uv pip install --quiet --python .floors --resolution lowest-direct ".[cluster,onnx]"
	MER_CACHE=.floors/store .floors/bin/mer report --params smoke --out .floors/report

lab: $(READY)
	$(BIN)/jupyter lab --allow-root notebooks  # root is the only user in many containers

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
