#!/bin/sh
# What the library needs, exports and weighs, read from libfp4.a and from small programs linked with it.
set -eu
library=$FP4_BUILD/libfp4.a
target_limit=2500000
# libc, the dynamic loader and what the compiler adds: no heap, threads, stdio, environment or exit.
allowed='mem(cpy|move|set|cmp)|str(len|cmp|ncmp|str|error)|dl(open|sym|error|close)|mmap|munmap|clock_gettime|access|sched_yield'
allowed="$allowed|_GLOBAL_OFFSET_TABLE_|__stack_chk_(fail|guard)|__mem(cpy|move|set)_chk|__aarch64_.*"

if nm "$library" | grep -q __asan_; then
  echo "skipped: a sanitizer adds symbols and data of its own"
  exit 77
fi
CC=cc
# shellcheck disable=SC1091
. "$FP4_BUILD/config/toolchain"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

expect_none() { # WHAT LIST
  if [ -z "$2" ]; then
    echo "ok    no $1"
  else
    printf 'FAIL  %s:\n%s\n' "$1" "$2"
    status=1
  fi
}

symbols() { # NM_OPTION...
  nm --format=posix "$@" | awk 'NF > 1 && $1 !~ /:$/ { print $1 }' | sort -u
}

symbols --extern-only --defined-only "$library" >"$scratch/defined"
expect_none "outside needs but those allowed" \
  "$(symbols --undefined-only "$library" | comm -23 - "$scratch/defined" | grep -Evx "$allowed")"
expect_none "global symbols without the prefix" "$(grep -v '^fp4_' "$scratch/defined")"
expect_none "writable data, thread storage or constructors" "$(size -A "$library" |
  awk '/\(ex / { member = $1 }
       $1 ~ /^\.(t?data|t?bss|(pre)?init_array|fini_array|ctors|dtors)/ && $1 !~ /^\.data\.rel\.ro/ && $2 > 0 { print member, $1 }')"

sed -n 's/^FP4_API [^(;]*\(fp4_[a-z0-9_]*\)[(;].*/\1/p' api/fp4.h | sort -u >"$scratch/declared"
expect_none "differences between fp4.h and the shared library's exports" \
  "$(symbols --dynamic --defined-only "$FP4_BUILD/libfp4.so" | grep -v '^_' | comm -3 - "$scratch/declared")"
expect_none "headers in fp4.h but two of C's" "$(grep '^#include' api/fp4.h | grep -Ev '<std(def|int)\.h>')"
expect_none "build under -ffast-math, which would change results" \
  "$($CC -ffast-math -E api/numbers.h 2>&1 >/dev/null | grep -q 'without -Ofast' || echo 'it is not refused')"

link_with_target() { # TARGET or nothing
  printf '#include "fp4.h"\nint main(int count, char **words) {\n  const fp4_target *list[] = {%s};
  return fp4_open_targets((void *)words, 0, 0, list, (size_t)count, 0) + fp4_gemm(0, 0, 0, 0);\n}\n' \
    "${1:+&fp4_target_}${1:-0}" >"$scratch/program.c"
  $CC -std=c99 -pedantic -Wall -Werror -Iapi "$scratch/program.c" "$library" -ldl -o "$scratch/program"
  size "$scratch/program" | awk 'NR == 2 { print $1 + $2 }'
}

bare=$(link_with_target '')
echo "      with no target, a program takes $bare bytes"
expect_none "GPU code in a program that lists no target" "$(symbols "$scratch/program" | grep -E '^fp4_(blob|cuda|hsa)_')"
sed -n 's/^fp4_target_//p' "$scratch/declared" >"$scratch/targets"
while read -r target; do
  built=$(tools/build/targets.sh target "$target")
  added=$(($(link_with_target "$target") - bare))
  expect_none "other target's code, nor over $target_limit bytes, with $target ($added)" \
    "$(symbols "$scratch/program" | grep '^fp4_blob_' | grep -Ev "_$built(_end)?\$")$([ "$added" -le $target_limit ] || echo " too large")"
done <"$scratch/targets"

if command -v "${CXX:-c++}" >/dev/null; then
  printf '#include "fp4.h"\nint main() {\n  fp4_gemm_desc gemm{};\n  gemm.size = sizeof gemm;
  return fp4_gemm(nullptr, &gemm, nullptr, nullptr) != FP4_ERROR_ARGUMENT;\n}\n' >"$scratch/program.cpp"
  expect_none "trouble as C++" "$("${CXX:-c++}" -std=c++11 -pedantic -Wall -Wextra -Werror -Iapi "$scratch/program.cpp" \
    "$library" -ldl -o "$scratch/program" 2>&1 && "$scratch/program" || echo failed)"
else
  echo "      there is no C++ compiler, so fp4.h was not tried as C++"
fi
exit "$status"
