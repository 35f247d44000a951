PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of processes

.PHONY: demo test install lint bench campaign

demo: .venv/.demo
	$(BIN)/opticdisc demo

test: .venv/.all
	$(BIN)/pytest -n 2

install: .venv/.all

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.all
	$(BIN)/python -m benchmarks

campaign: .venv/.all
	$(BIN)/pytest -s tests/acceptance/test_campaign.py --studies 1000 --faults 200

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# The demo leaves TensorFlow out, as serving does.
.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[demo]'
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[demo,train,dev]'
	touch $@ .venv/.demo
