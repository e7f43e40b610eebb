PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo demo-web test lint chaos bench

demo: $(VENV)/.installed
	$(BIN)/python examples/quickstart.py

demo-web: $(VENV)/.installed
	$(INSTALL) --editable '.[web,metrics]'
	$(BIN)/python examples/live_demo.py

# The tests start hundreds of processes, and each would compile the library anew.
unexport PYTHONDONTWRITEBYTECODE

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

# Needs redis-server and PostgreSQL. The peers get an environment of their own, away from the tests.
bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

.venv-bench/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --upgrade 'pip>=25.1'
	.venv-bench/bin/python -m pip install --quiet --constraint constraints.txt --group bench --editable '.[postgres]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --upgrade 'pip>=25.1'
	$(INSTALL) --group dev --editable '.[postgres,mysql,reload,redis,sqs,beanstalk,celery,web,webhook,apprise,metrics,otel,django,flask]'
	touch $@ $(VENV)/.installed
