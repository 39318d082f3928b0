ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
READY := .venv/.ready
OLD_BIN := $(BIN:.venv/%=.venv-oldest/%)
# Parts of test names: a little of each library's use.
QUICK := test_files or test_download or test_read_ or test_metrics or test_release_0_2 or test_serving \
	or scientific_tiff or test_timm or test_open_clip or text_tower or tensorboard \
	or two_models_that_agree or every_figure_saves or compare_prints or without_flock or compiled_trunk \
	or widgets_are_drawn or the_embed_command_and_its_mistakes

# The tests that start a browser or run the notebooks.
SCREENS := tests/test_browser.py tests/test_search_browser.py tests/test_places_browser.py tests/test_notebooks.py

.PHONY: install demo lab test test-screens test-oldest lint notebooks benchmarks gpu

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install -e ".[dev]"
	"$(BIN)/python" -c "import pathlib; pathlib.Path('$@').touch()"

demo: $(READY)
	"$(BIN)/odstkit" run digits

lab: $(READY)
	"$(BIN)/odstkit" lab

test: $(READY)
	"$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder $(addprefix --ignore=,$(SCREENS))

test-screens: $(READY)
	"$(BIN)/pytest" -n 2 --dist loadfile $(SCREENS)

# Each requirement at the lowest version that pyproject.toml allows. The test tools then change none of them.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	"$(OLD_BIN)/python" -m pip install -q uv
	"$(OLD_BIN)/uv" pip compile -q pyproject.toml --python "$(OLD_BIN)/python" --resolution lowest-direct \
		--only-binary :all: --extra encoders --extra onnx --extra tensorboard -o .venv-oldest/versions.txt
	"$(OLD_BIN)/uv" pip install -q --python "$(OLD_BIN)/python" -c .venv-oldest/versions.txt -e ".[dev]"
	"$(OLD_BIN)/pytest" -q -k "$(QUICK)" $(ARGS)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

notebooks: $(READY)
	"$(BIN)/python" tests/run_notebooks.py $(ARGS)

benchmarks: $(READY)
	"$(BIN)/python" benchmarks/run.py $(ARGS)

gpu: $(READY)
	"$(BIN)/python" benchmarks/bundle.py $(ARGS)
