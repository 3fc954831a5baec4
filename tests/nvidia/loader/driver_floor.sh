#!/bin/sh
# usage: driver_floor.sh TARGET
# The target runs on the oldest driver that the build gives it, by the stand-in's own rules, and is refused on the one before.
set -eu
DRIVER=
. "build/config/$1"
case $DRIVER in
12.1) oldest=12010 older=12000 ;;
12.9) oldest=12090 older=12080 ;;
13.0) oldest=13000 older=12090 ;;
'') echo "skipped: the build left $1 out" && exit 77 ;;
esac
FP4_SIM_DRIVER_VERSION=$oldest tests/simulate "$1" "$FP4_BUILD/tests/nvidia/loader/loader" oldest_driver
FP4_SIM_DRIVER_VERSION=$older tests/simulate "$1" "$FP4_BUILD/tests/nvidia/loader/loader" old_driver
