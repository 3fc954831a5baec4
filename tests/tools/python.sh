#!/bin/sh
# usage: python.sh MODULE
# Runs one of this folder's unittest modules, which need only Python's own library.
set -eu
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
  { echo "skipped: Python 3.10 or later is absent" && exit 77; }
cd "$(dirname "$0")"
report=$(python3 -B -m unittest -v "$1" 2>&1) && status=0 || status=$?
printf '%s\n' "$report"
case $status:$report in
0:*'... ok'*) ;;
0:*) printf '%s\n' "$report" | sed -n "s/.* skipped '\(.*\)'$/skipped: \1/p" | sort -u && exit 77 ;;
*) exit "$status" ;;
esac
