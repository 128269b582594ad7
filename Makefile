PYTHON_VERSION := $(shell cat .python-version)
HAS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")' 2>/dev/null
PYTHON ?= python$(PYTHON_VERSION) python3 $(shell uv python find $(PYTHON_VERSION) 2>/dev/null)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
LAUNCH := $(BIN)/accelerate launch --config_file launch/one-gpu.yaml rsc_dist/train.py
HELD_OUT := 00002_0.flac
export PATH := $(BIN):$(PATH)

.PHONY: install demo test lint

install: $(VENV)/.installed

demo: install
	rm -rf demo/bts-card demo/pcmcl demo/best
	$(BIN)/rsc prepare synthetic demo/data
	$(LAUNCH) --recipe bts-card-tiny --data demo/data --out demo/bts-card
	$(LAUNCH) --recipe pcmcl-tiny --data demo/data --out demo/pcmcl
	$(LAUNCH) --recipe best-tiny --data demo/data --out demo/best
	tar -xf demo/data/recordings-test-000000.tar -C demo $(HELD_OUT)
	$(BIN)/rsc predict demo/best --audio demo/$(HELD_OUT) --plot demo
	@echo "These sounds are synthetic. The runs, and a picture of that recording, are in demo/."

test: $(VENV)/.tested .tools/.installed tests/javascript/node_modules/.installed
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.tested
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/pyvenv.cfg:
	@for python in $(PYTHON); do $$python $(HAS_VERSION) && exec $$python -m venv $(VENV); done; \
	echo "rsc-dist needs Python $(PYTHON_VERSION). Get it with 'uv python install $(PYTHON_VERSION)', or run make PYTHON=PATH." >&2; exit 1

$(VENV)/.installed: pyproject.toml .python-version $(VENV)/pyvenv.cfg
	@$(BIN)/python $(HAS_VERSION) || { echo "$(VENV) does not have Python $(PYTHON_VERSION). Delete it, and run make again." >&2; exit 1; }
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.tested: $(VENV)/.installed
	$(BIN)/pip install --quiet -e '.[test,deepspeed]'
	touch $@

# The servers that the tests run against. Without them those tests skip, and say why.
SERVERS := minio-server kubernetes-server kubernetes-client etcd
.tools/.installed: Makefile
	@conda=$$(command -v micromamba || command -v mamba || command -v conda); \
	if [ -n "$$conda" ] && rm -rf .tools && $$conda create --quiet -y -p "$(CURDIR)/.tools" --override-channels -c conda-forge $(SERVERS); \
	then touch $@; else echo "Could not install $(SERVERS): that takes micromamba, mamba or conda."; fi

# ONNX Runtime for JavaScript. Without it the tests of the manual's JavaScript skip, and say why.
tests/javascript/node_modules/.installed: tests/javascript/package.json
	@if (cd tests/javascript && npm install --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel error); \
	then touch $@; else echo "Could not install ONNX Runtime for JavaScript: that takes Node.js 26 and npm."; fi
