#!/bin/sh
# usage: run.sh [PYTEST_OPTION...]
# Builds the wheel, and tests it in a new environment outside the checkout: on the GPU where PyTorch has one, else on
# the C back end. The first run downloads 3 GB from PyPI.
set -eu
tests=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv environment
export PATH="$scratch/environment/bin:$PATH" FP4_CHECKPOINTS="$scratch/checkpoints" OMP_NUM_THREADS=1
export TORCH_EXTENSIONS_DIR="$scratch/extensions" # Quark compiles one
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

pip wheel --quiet --no-deps "$tests/../../tools/python"
pip install --quiet --no-index ./*.whl
python -m libfp4 # before there is any torch

# uv unpacks PyTorch several times faster than pip, and links it from its cache thereafter.
pip install --quiet uv==0.14.0
uv pip install --quiet --system-certs --python environment/bin/python --requirements "$tests/requirements.txt"
python "$tests/write_checkpoints.py" "$FP4_CHECKPOINTS" >writers.log 2>&1 || { cat writers.log && exit 1; }
pytest -q -p no:cacheprovider --disable-warnings --numprocesses 2 --dist loadfile "$tests" "$@"
