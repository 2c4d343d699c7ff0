PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKDIR ?= out/quick

# Trust the certificates that the system trusts, as behind a company proxy.
export UV_SYSTEM_CERTS ?= 1

.PHONY: setup test run lint install-check install-newest install-lowest requirements

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.txt -e ".[dev,excel,explain,rivals,text]"
	touch $@

test: setup
	$(BIN)/python -m pytest

run: setup
	$(BIN)/python -m experiments.pretrain --flagfile=experiments/flags/quick.flags --workdir=$(WORKDIR)
	$(BIN)/python -m experiments.diabetes $(WORKDIR)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check: install-newest install-lowest

install-newest install-lowest: install-%: setup
	.ci/check-install $(BIN) $*

requirements: setup
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --extra dev --extra excel --extra explain --extra rivals --extra text \
		--custom-compile-command "make requirements" pyproject.toml -o requirements.txt
