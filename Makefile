PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# gssapi is built against Kerberos's headers, which only the Kerberos tests need.
BUILDABLE := $(if $(shell command -v krb5-config),cat,grep -v '^gssapi==')
INSTALLED := .venv/.installed$(if $(shell command -v krb5-config),-kerberos)

# PyFlink pins older libraries than the newest TensorFlow takes.
FLINK := .venv-flink/.installed

.PHONY: install flink demo airflow test test-fast test-full chaos bench lint lock

install: $(INSTALLED)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^uv==' requirements/dev.txt)"

# Optimizing gssapi's C code would take longer than the rest of the install.
$(INSTALLED): pyproject.toml requirements/dev.txt | $(BIN)/uv
	$(BUILDABLE) requirements/dev.txt | CFLAGS="-O0 -g0" \
		$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --no-deps --requirement -
	$(BIN)/uv pip install --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@touch $@

flink: $(FLINK)

$(FLINK): requirements/flink.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-flink
	$(BIN)/uv pip install --quiet --python .venv-flink --no-deps --requirement requirements/flink.txt
	$(BIN)/uv pip install --quiet --python .venv-flink --no-deps --no-build-isolation --editable .
	mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy \
		-Dartifact=org.apache.flink:flink-sql-parquet:$$(sed -n 's/^apache-flink==//p' requirements/flink.txt) \
		-DoutputDirectory=$$(echo $(CURDIR)/.venv-flink/lib/*/site-packages/pyflink/lib)
	@touch $@

demo: $(INSTALLED)
	$(BIN)/python -m demo $(if $(PICTURE),--picture $(PICTURE)) $(if $(SERVE),--serve) $(if $(QUICK),--quick) \
		$(if $(ELASTIC),--elastic)

airflow: $(INSTALLED) $(FLINK)
	$(BIN)/python -m demo.serve

# The runtime bundle takes along the bytecode that exists when it is packed.
# There are more processes than CI has cores, because many tests spend their time waiting.
test: $(INSTALLED) $(FLINK)
	$(BIN)/python -m compileall -q airflow_tony
	$(BIN)/pytest --numprocesses 4 --durations 40 -m "not full"

test-fast: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m "not full" tests/unit

# Other tests would time out while they wait for the long ones that need the sandbox to themselves.
test-full: test
	$(BIN)/pytest --numprocesses 3 --durations 40 -m "full and not alone"
	$(BIN)/pytest --durations 20 -m "full and alone"

chaos: $(INSTALLED)
	$(BIN)/pytest -m full tests/system/test_chaos.py

bench: $(INSTALLED) $(FLINK)
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml requirements/dev.in --overrides requirements/overrides.txt --output-file requirements/dev.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml requirements/flink.in --output-file requirements/flink.txt
