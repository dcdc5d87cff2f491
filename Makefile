PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= speed convnet memory curvature error_bars growth scale

.PHONY: run test test-gpu lint site format docs bench clean

run: .venv/.examples
	$(BIN)/python examples/hessian_eigenvalues.py

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# The tests that otherwise use the stand-in for CuPy.
test-gpu: .venv/.dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	FUNCTRANS_GPU=1 $(BIN)/python -m pytest -q tests/backends/cuda tests/primitives tests/fuzz/test_fuzz.py

lint: .venv/.dev site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Open site/index.html, or run `.venv/bin/mkdocs serve`, which gives search too.
site: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/.dev
	$(BIN)/python docs/generate_supported.py

# The peers are large, so they get an environment of their own. Each library chooses its own BLAS settings.
bench: .venv-bench/.peers
	for name in $(BENCHMARKS); do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u OPENBLAS_NUM_THREADS \
			.venv-bench/bin/python benchmarks/$$name.py --write || exit; \
	done

clean:
	rm -rf .venv .venv-bench dist site

$(BIN)/python .venv-bench/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "functrans needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/python=)

.venv/.examples: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[native,examples]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	@touch $@

.venv-bench/.peers: pyproject.toml | .venv-bench/bin/python
	.venv-bench/bin/python -m pip install --quiet --editable '.[native,scipy,plot,dask,examples]' autograd diffrax jax torch==2.13.0
	@touch $@
