#!/bin/sh
# fp4_open takes the CPU only where there is neither a GPU nor its driver; else it says what keeps it from the GPU.
set -eu
if nm "$FP4_BUILD/libfp4.a" | grep -q __asan_; then
  echo "skipped: a sanitizer cannot be linked statically"
  exit 77
fi
CC=cc
# shellcheck disable=SC1091
. "$FP4_BUILD/config/toolchain"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
driver=$scratch/libcuda.so.1
export LD_LIBRARY_PATH="$scratch"

link() { # OPTION...
  $CC "$@" "$FP4_BUILD/tests/nvidia/loader/absent_driver.o" "$FP4_BUILD/libfp4.a" -ldl -o "$scratch/program"
}

expect() { # MACHINE PATTERN
  said=$("$scratch/program" "$1")
  echo "$1: $said"
  echo "$said" | grep -q "$2" || { echo "FAIL: that does not match '$2'" && exit 1; }
}

driver_from() { # SOURCE OPTION...
  source=$1
  shift
  echo "$source" | $CC -shared -fPIC -o "$driver" -x c - -x none "$@"
}

link
if ! /sbin/ldconfig -p | grep -q libcuda.so.1; then
  expect none 'opened cpu'
  expect gpu 'driver error: there is a GPU (/dev/nvidiactl), but no CUDA driver: .*libcuda.so.1'
fi
seq 1000 >"$driver"
expect none 'driver error: .*does not load: .*libcuda.so.1'
driver_from 'int needed;'
mv "$driver" "$scratch/libneeded.so"
driver_from 'extern int needed; int cuInit(void) { return needed; }' -L"$scratch" -lneeded
rm "$scratch/libneeded.so"
expect none 'driver error: .*does not load: .*libneeded.so'
driver_from 'int cuDriverGetVersion(void) { return 34; }'
expect none 'opened cpu'
expect gpu 'driver error: there is a GPU.*stub'
driver_from 'int cuDriverGetVersion(int *version) { return *version = 13000, 0; } int cuInit(void) { return 100; }'
expect gpu 'opened cpu' # as when CUDA_VISIBLE_DEVICES hides it
expect locked 'driver error: this user may not open /dev/nvidiactl'

if link -static 2>/dev/null; then
  expect none 'opened cpu'
  expect gpu 'driver error: there is a GPU.*-static'
else
  echo "there is no static libc, so that was not tried"
fi
