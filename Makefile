# Each target makes its own environment, so it needs only Python 3.11+ and make.
PYTHON ?= python3

.PHONY: demo test lint clean

demo: .venv/demo/installed
	.venv/demo/bin/cascade demo

test: .venv/dev/installed
	.venv/dev/bin/python -m pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: .venv/dev/installed
	.venv/dev/bin/ruff check .
	.venv/dev/bin/ruff format --check .
	.venv/dev/bin/mypy
	.venv/dev/bin/lint-imports

clean:
	rm -rf .venv

.venv/%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e ".[$*]"
	touch $@
