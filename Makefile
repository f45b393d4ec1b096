PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
PROJECTS := pyproject.toml $(wildcard plugins/*/pyproject.toml)

.PHONY: demo test lint reference wheels minimums

demo: $(READY)
	$(BIN)/svpen solve --example co2

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(READY)
	$(BIN)/python scripts/write_reference.py

wheels: $(READY)
	$(BIN)/python scripts/check_install.py

minimums: $(READY)
	$(BIN)/python scripts/check_minimums.py

$(READY): requirements.txt $(PROJECTS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --prefer-binary -r requirements.txt
	touch $@
