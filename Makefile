# Each target sets up what it needs. From another folder: make -f path/to/Makefile pack CONFIG=job.toml
HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
PYTHON ?= python3
RUN := $(HERE)/.venv-run
DEV := $(HERE)/.venv
SIMD := $(HERE)/.venv-simd
VISION := $(HERE)/.venv-vision
BENCH := $(HERE)/.bench/envs
PIPEPREP := $(RUN)/bin/pipeprep
# The environment that `make simd` changes.
VENV ?= $(RUN)
# A process for each core, up to four, as each imports every framework. ARGS=-n0 runs only one.
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# The other tests need POSIX or a framework, replace stores that are open, or are slow under Wine.
WINDOWS_TESTS := tests/windows tests/cli tests/stores/test_version_1.py \
	tests/packing/test_resize.py tests/inspect/test_verify.py tests/inspect/test_info.py \
	tests/files/test_archives.py tests/imaging/test_resizing.py \
	tests/imaging/functions/test_own_decoder.py tests/imaging/test_png_decoders.py

.PHONY: demo resize pack verify test test-long test-simd test-environments test-vision test-windows lint simd bench
.DELETE_ON_ERROR:

demo: $(RUN)/installed
	$(RUN)/bin/python $(HERE)/docs/examples/draw_demo.py demo
	$(PIPEPREP) resize demo/train demo/train_256 --size 256
	$(PIPEPREP) pack demo/train demo/train.h5 --size 128 --labels demo/train.csv --folds 5
	$(PIPEPREP) pack demo/train demo/train.npy --size 96 --labels demo/train.csv
	$(PIPEPREP) pack demo/train_256 demo/train.tfrec --labels demo/train.csv
	for made in train_256 train.h5 train.npy train.tfrec; do $(PIPEPREP) verify demo/$$made || exit; done
	$(PIPEPREP) info demo/train.h5 --preview demo/preview.png
	$(RUN)/bin/python -c "import pipeprep; s = pipeprep.open('demo/train.h5'); \
	print('a batch:', s[:8].shape, s.dtype, [s.classes[t] for t in s.targets[:8]])"

resize pack verify: $(RUN)/installed
	$(if $(CONFIG),,$(error name a config file: make $@ CONFIG=$(HERE)/configs/melanoma_256_hdf5.toml))
	$(PIPEPREP) $@ --config "$(CONFIG)" $(ARGS)

test: $(DEV)/installed
	cd $(HERE) && $(DEV)/bin/python $(PYTEST) $(ARGS)

# The tests marked `long`, which `make test` leaves out.
test-long: $(DEV)/installed
	cd $(HERE) && $(DEV)/bin/python $(PYTEST) -m long $(ARGS)

test-simd: $(SIMD)/installed
	cd $(HERE) && EXPECT_PILLOW_SIMD=1 $(SIMD)/bin/python $(PYTEST) tests/imaging

# The demo and each extra on Kaggle's pins, our lowest bounds and the newest Python. It needs
# micromamba. ARGS=kaggle, lowest or newest runs only that one.
test-environments:
	$(PYTHON) $(HERE)/.ci/environments $(ARGS)

# The recipes that need torchvision, which comes with a PyTorch of its own (about 6 GB).
test-vision: $(VISION)/installed
	cd $(HERE) && EXPECT_TORCHVISION=1 $(VISION)/bin/python -m pytest tests/test_recipes.py tests/test_detection_example.py -k "timm or fastai or detector"

# On Windows CPython under Wine, which the script installs. It needs Debian, and root or sudo.
test-windows:
	cd $(HERE) && .ci/wine $(or $(ARGS),$(WINDOWS_TESTS))

lint: $(DEV)/installed
	cd $(HERE) && $(DEV)/bin/ruff check . && $(DEV)/bin/ruff format --check . && $(DEV)/bin/mypy

simd: $(if $(filter $(RUN),$(VENV)),$(RUN)/installed)
	sh $(HERE)/.ci/pillow-simd $(VENV)

# Asked here, so that nobody waits for the peers to be installed first.
ifeq ($(filter bench,$(MAKECMDGOALS))$(PHOTOS),bench)
$(error name your photos: make bench PHOTOS=path/to/photos. docs/benchmarks.md says which it needs)
endif

bench: $(DEV)/installed $(addprefix $(BENCH)/,plain/installed peers/installed)
	-$(MAKE) -k -f $(HERE)/Makefile $(BENCH)/simd/installed $(BENCH)/ffcv/installed
	photos=$$(cd "$(PHOTOS)" && pwd) && cd $(HERE) && $(DEV)/bin/python -m benchmarks "$$photos" $(ARGS)

$(RUN)/installed $(BENCH)/plain/installed: PACKAGES = -e $(HERE)
$(DEV)/installed: PACKAGES = -e "$(HERE)[dev]"
$(SIMD)/installed $(BENCH)/simd/installed: PACKAGES = -e "$(HERE)[dicom,heif,tiff]" pytest pytest-xdist pyvips pyvips-binary
$(SIMD)/installed $(BENCH)/simd/installed: THEN = sh $(HERE)/.ci/pillow-simd $(@D)
$(VISION)/installed: PACKAGES = -e $(HERE) pytest torch==2.14.1 torchvision==0.29.1 timm fastai
$(BENCH)/peers/installed: PACKAGES = imagecodecs joblib nvidia-dali-cuda120 opencv-python-headless pillow pydicom pyvips pyvips-binary
$(BENCH)/ffcv/installed: PACKAGES = ffcv numba opencv-python-headless pillow torch==2.13.0

%/installed: $(HERE)/pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PACKAGES)
	$(THEN)
	touch $@
