PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS = postgres,mysql,reload,redis,sqs,ses,beanstalk,celery,web,webhook,push,apprise,mjml,metrics,otel,django,flask

.PHONY: demo demo-web test test-quick test-lowest test-newest environments lint docs chaos soak bench

demo: $(VENV)/.installed
	$(BIN)/python examples/quickstart.py

demo-web: $(VENV)/.installed
	$(INSTALL) --editable '.[web,metrics]'
	$(BIN)/python examples/live_demo.py

# The tests start hundreds of processes, and each would compile the library anew.
unexport PYTHONDONTWRITEBYTECODE

test: $(VENV)/.installed-dev $(if $(shell command -v npm),tests/web/frontend/node_modules)
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal $(ARGS)

# React and TypeScript, for the example in docs/bell.md.
tests/web/frontend/node_modules: tests/web/frontend/package.json
	cd $(@D) && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

# What needs no server or other process: see tests/support/quick.py.
test-quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --quick --numprocesses 3 --dist worksteal $(ARGS)

# With the lowest version that pyproject.toml allows of each dependency and extra, the tests that lean on them.
LOWEST_TESTS = $(addprefix tests/, \
	$(addprefix orm/test_,compat.py async_sessions.py endings.py joining.py models.py paging.py real_apps.py) \
	$(addprefix store/test_,schema.py hosted_urls.py pgbouncer.py) \
	$(addprefix channels/mail/test_,addresses.py markup.py templates.py theme.py unsubscribe.py) \
	$(addprefix channels/mail/test_smtp_,connection.py pipeline.py) channels/mail/test_mailer.py \
	$(addprefix channels/,slack/test_channel.py sms/test_channel.py sms/test_numbers.py test_apprise.py test_webhook.py push) \
	$(addprefix payload/test_,round_trip.py encryption.py classes.py) \
	i18n jobs/test_tracing.py scheduler/test_timing.py monitoring/test_metrics.py test_settings.py cli/test_main.py \
	queues/test_redis.py queues/test_sqs.py queues/test_beanstalk.py \
	queues/test_celery.py::test_queues_are_mapped_and_no_message_has_an_eta \
	queues/test_celery.py::test_a_worker_that_is_stopped_during_a_restart_stays_stopped \
	supervisor/test_deploying.py::test_reload_follows_the_code_and_survives_a_mistake_in_it \
	integrations/test_django.py::test_djangos_private_api_is_as_we_expect \
	integrations/test_flask.py web/test_portal.py)

test-lowest: $(VENV)/lowest/.installed
	$(VENV)/lowest/bin/python -m pytest --numprocesses 4 --dist worksteal $(or $(ARGS),$(LOWEST_TESTS))

# floors.txt makes it fail, rather than move up, if two floors cannot be installed together.
$(VENV)/lowest/.installed: pyproject.toml | $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	grep -oE '[][a-z0-9-]+>=[0-9.]+' pyproject.toml | sed -E 's/>=(.*)/==\1.*/' > $(@D)/floors.txt
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct --constraint $(@D)/floors.txt \
		--all-extras pyproject.toml --output-file $(@D)/pins.txt
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $(@D)/pins.txt --group dev --editable .
	touch $@

# On Python 3.13 with the newest Django, which 3.11 cannot install: the Django tests on SQLite, and a smoke of the core.
NEWEST_TESTS = $(wildcard tests/integrations/test_django*.py) \
	tests/test_end_to_end.py::test_a_worker_delivers_what_another_process_queued \
	tests/jobs/test_functions.py tests/payload/test_round_trip.py tests/notifications/test_sending.py \
	-k 'not postgres and not mariadb and not what_make_writes'

test-newest: $(VENV)/newest/.installed
	$(VENV)/newest/bin/python -m pytest --numprocesses 2 --dist worksteal $(or $(ARGS),$(NEWEST_TESTS))

$(VENV)/newest/.installed: pyproject.toml constraints.txt | $(VENV)/.installed-dev
	python=$$(.ci/find-python 3.13 $(VENV)/python3.13) && $(BIN)/uv venv --quiet --clear --python "$$python" $(@D)
	grep -vi '^django==' constraints.txt > $(@D)/pins.txt
	$(BIN)/uv pip install --quiet --python $(@D) --constraint $(@D)/pins.txt 'django>=6.1' --group dev --editable '.[$(EXTRAS)]'
	touch $@

environments: $(VENV)/lowest/.installed $(VENV)/newest/.installed

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

soak: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Needs redis-server and PostgreSQL. The peers get an environment of their own, away from the tests.
bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

.venv-bench/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --upgrade 'pip>=25.1'
	.venv-bench/bin/python -m pip install --quiet --constraint constraints.txt --group bench --editable '.[postgres,ses,webhook,push]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --upgrade 'pip>=25.1'
	$(INSTALL) --group dev --editable '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
