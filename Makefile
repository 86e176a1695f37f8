# A front for CMake. `make` leaves build/braze and build/libbraze.so.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
VENV := .venv/installed
PYTHON := .venv/bin/python

.PHONY: all checks demo test test-ray lint install gpu-pack clean

all: $(BUILD)/CMakeCache.txt
	cmake --build $(BUILD) --parallel $(JOBS)

$(BUILD)/CMakeCache.txt:
	cmake -S . -B $(BUILD) $(if $(shell command -v ninja),-G Ninja) $(CMAKE_FLAGS) || { rm -f $@; \
	  echo "Is something missing? scripts/setup installs it."; exit 1; }

checks: all
	cmake --build $(BUILD) --parallel $(JOBS) --target checks

$(VENV): tests/requirements.txt
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

demo: all
	$(BUILD)/braze build examples/digits/digits.onnx -o $(BUILD)/digits.engine --shape image=1x1x8x8
	$(BUILD)/braze run $(BUILD)/digits.engine --input examples/digits/sample.png
	$(BUILD)/braze bench $(BUILD)/digits.engine --input examples/digits/sample.png

test: checks $(VENV)
	BRAZE_BUILD=$(BUILD) $(PYTHON) -m pytest -n $(JOBS) $(PYTEST_FLAGS)

.venv-ray/installed: tests/requirements.txt tests/requirements-ray.txt
	python3 -m venv .venv-ray
	.venv-ray/bin/python -m pip install --quiet --disable-pip-version-check $(addprefix -r ,$^)
	touch $@

test-ray: checks .venv-ray/installed
	BRAZE_BUILD=$(BUILD) scripts/loopback-only .venv-ray/bin/python -m pytest tests/test_ray.py $(PYTEST_FLAGS)

lint: all $(VENV)
	scripts/lint $(BUILD)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

gpu-pack: checks $(VENV)
	scripts/gpu-pack $(BUILD) $(PYTHON)

clean:
	rm -rf $(BUILD) build-pack
