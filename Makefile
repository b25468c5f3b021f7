PYTHON ?= python3
# More than there are cores, since many tests wait for a timer or for the disk.
JOBS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 3)))
BIN := .venv/bin
FOLDERS := cli api scheduler runner queries config providers workspace storage statemachine common
# The agent CLIs that the tests start against the model stand-in.
AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 \
	opencode-ai@1.19.5 @qwen-code/qwen-code@0.24.4
# Qwen Code needs a recent Node, and OpenCode would download ripgrep.
AGENT_TOOLS := nodejs=22 ripgrep
FORGES := gh=2.102.0 glab=1.91.0 gitea=1.25.5
GIT := git=2.56
PACKAGE_MANAGERS := $(CURDIR)/.venv/package-managers
LLAMA ?= $(CURDIR)/.venv/llama
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# Without bytecode, each test process would compile loopd and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-as-user test-all lint format agents agent-tools forges newest-git crashes soak power-cuts chaos bench \
	bench-workers eval-check screenshots promises stored-release docs newest-python small-model

demo: .venv/installed
	$(BIN)/loopd demo

test: .venv/dev
	.ci/in-memory $(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

# Needs root. The tests of containers run only as an ordinary user.
test-as-user: .venv/dev
	.ci/as-user $(BIN)/pytest -n $(JOBS) --dist worksteal $(or $(ARGS),tests/sandbox)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.venv/tree $(BIN)/lint-imports --no-cache

format: .venv/dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# Needs npm and micromamba. Without it, the tests that start a real agent CLI are skipped.
# Two need their install scripts. One starts its CLI, so they get no home or variable of the user's.
agents: agent-tools
	npm install --silent --no-audit --no-fund --no-package-lock --no-save --ignore-scripts --prefix .venv/agents $(AGENTS)
	env -i PATH="$$PATH" HOME=$(CURDIR)/.venv/agents/home npm rebuild --silent --offline --no-update-notifier \
		--prefix .venv/agents @anthropic-ai/claude-code opencode-ai

agent-tools:
	micromamba create -y -q -p $(CURDIR)/.venv/agents/tools -c conda-forge --override-channels $(AGENT_TOOLS)

# Needs micromamba. Without it, the tests use the gh, glab and gitea on PATH, or are skipped.
forges: | .venv/tree
	micromamba create -y -q -p $(CURDIR)/.venv/forges -c conda-forge --override-channels --no-deps $(FORGES)

# Needs micromamba. Without it, the test of a reftable repository is skipped.
newest-git: | .venv/tree
	micromamba create -y -q -p $(CURDIR)/.venv/git -c conda-forge --override-channels $(GIT)

# Needs micromamba. Tries the last commit on the newest Python that conda-forge has.
newest-python:
	.ci/newest-python

test-all: .venv/dev
	EVERY_KILL=1 $(MAKE) test ARGS="-m '' $(ARGS)"

crashes: .venv/dev
	EVERY_KILL=1 $(MAKE) test ARGS="tests/crash/test_crash_matrix.py $(ARGS)"

soak: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m crash.soak $(ARGS)

# Needs root, to mount a disk image.
power-cuts: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m crash.power_cuts $(ARGS)

# Needs root, to mount disk images and to make a cgroup.
chaos: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m chaos.night $(ARGS)

# Needs a repository with a loopd.toml, as in ARGS="../tomli --last 10".
eval-check: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m support.known_coders $(ARGS)

# Needs micromamba, and downloads a model of 700 MB.
small-model: .venv/dev $(LLAMA)/converter
	PYTHONPATH=tests:$(LLAMA)/converter $(BIN)/python tests/engines/small_model.py $(LLAMA)

$(LLAMA)/converter: | .venv/dev
	micromamba create -y -q -p $(LLAMA) -c conda-forge --override-channels 'llama.cpp=*=cpu*'
	$(BIN)/python -m pip install --quiet --target $@ gguf huggingface_hub

# Needs npm, and clones two projects: see benchmarks/warm_setup.py.
bench: .venv/dev $(PACKAGE_MANAGERS)/installed
	PATH="$$PATH:$(PACKAGE_MANAGERS)/bin" PYTHONPATH=tests $(BIN)/python benchmarks/run.py $(ARGS)

$(PACKAGE_MANAGERS)/installed: | .venv/dev
	mkdir -p $(@D)
	command -v uv || $(PIP) --target $(@D) uv==0.14.0
	command -v pnpm || npm install --silent --no-audit --no-fund --ignore-scripts --global --prefix $(@D) pnpm@10.33.0
	touch $@

bench-workers: .venv/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/workers.py $(ARGS)

screenshots: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m support.sample_night .venv/screenshots $(ARGS)
	cp .venv/screenshots/night.png docs/night.png

promises: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m compat.surface

stored-release: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m compat.stored

docs: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m support.generated_docs

.venv/tree: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loopd needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	mkdir -p .venv/tree/loopd
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder .venv/tree/loopd/$$folder; done
	ln -sfn ../../../alembic .venv/tree/loopd/migrations
	touch $@

.venv/installed: pyproject.toml constraints.txt | .venv/tree
	$(PIP) -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | .venv/tree
	$(PIP) -e '.[dev]'
	touch $@ .venv/installed
