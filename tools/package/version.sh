#!/bin/sh
# Prints the version that fp4.h declares.
sed -n 's/^#define FP4_VERSION_[A-Z]* //p' "$(dirname "$0")/../../api/fp4.h" | paste -s -d . -
