#!/bin/sh
# usage: run.sh [PYTEST_OPTION...]
# Tests against the real checkpoint writers, and the tools that need PyTorch. The first run installs gigabytes of Python
# packages into FP4_VENV (default: ~/.cache/libfp4/ecosystem), and fetches a small model from Hugging Face.
set -eu
cd "$(dirname "$0")/../../.."
venv=${FP4_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/libfp4/ecosystem}
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --no-compile --requirement tests/tools/ecosystem/requirements.txt
ninja build/fp4run build/fp4gen build/libfp4.so
exec "$venv/bin/python" -m pytest -p no:cacheprovider tests/tools/ecosystem tests/tools/test_peers.py "$@"
