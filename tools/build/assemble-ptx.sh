#!/bin/sh
# usage: assemble-ptx.sh TARGET SOURCE HEADER OUTPUT.cubin [M4_OPTION...]
# Expands SOURCE with m4 and assembles it. SOURCE sees ptx/common/macros.m4, the target's number as SM, and HEADER's
# #defines: plain ones as they are, and a list `#define KERNELS(X) X(...) X(...)` as a macro that takes a macro's name.
set -eu
target=$1 source=$2 header=$3 cubin=$4
shift 4
stem=${cubin%.cubin}
PTXAS=
. "build/config/$target"
rm -f "$cubin" "$stem.ptx"
if [ -z "$PTXAS" ]; then
  : >"$cubin"
  echo "$cubin: $source" >"$cubin.d"
  exit
fi
sm=${target#sm_}
if [ "$sm" -ge 90 ]; then arch=${target}a; else arch=$target; fi

cc -E -dM -undef -nostdinc -x assembler-with-cpp -I. -MMD -MT "$cubin" -MF "$cubin.d" "$header" >"$stem.macros"
sed -n -e '/^#define [A-Z][A-Z0-9_]*(X) /{s/\bX(/$1(/g;s/^#define \([A-Z0-9_]*\)(X) \(.*\)/m4_define(`\1'"'"', `\2'"'"')m4_dnl/p;}' \
  -e 's/^#define \([A-Z][A-Z0-9_]*\) \(..*\)/m4_define(`\1'"'"', `\2'"'"')m4_dnl/p' "$stem.macros" >"$stem.m4"
rm -f "$stem.macros" "$stem.inputs"
m4 -P -E -E --debug=i --debugfile="$stem.inputs" -DSM="$sm" -DARCH="$arch" "$@" \
  "$stem.m4" ptx/common/macros.m4 "$source" >"$stem.ptx"
echo "$cubin: $0 $(sed -n 's/^m4debug: input read from \(ptx\|tests\)/\1/p' "$stem.inputs" | sort -u | xargs)" >>"$cubin.d"
rm -f "$stem.inputs" "$stem.m4"

# ptxas reports serialised wgmmas and an ignored setmaxnreg as mere notes, so any message fails the build.
if ! messages=$("$PTXAS" -arch="$arch" -Werror -warn-spills -warn-lmem-usage "$stem.ptx" -o "$cubin" 2>&1) ||
  [ -n "$messages" ]; then
  printf '%s\n' "$messages" >&2
  rm -f "$cubin"
  exit 1
fi
