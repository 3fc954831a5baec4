#!/bin/sh
# usage: assemble-ptx.sh TARGET HEADER OUTPUT.cubin M4_OPTIONS SOURCE...
# Expands each SOURCE with m4 and assembles them as one. Each sees ptx/frame/macros.m4, the target's number as SM, and what
# offsets.sh finds in HEADER: plain #defines as they are, and a list `#define KERNELS(X) X(...) X(...)` as a macro that takes a macro's name.
set -eu
target=$1 header=$2 cubin=$3 options=$4
shift 4
stem=${cubin%.cubin}
PTXAS='' ARCH=''
. "build/config/$target"
rm -f "$cubin" "$stem.ptx"
if [ -z "$PTXAS" ]; then
  : >"$cubin"
  echo "$cubin: $*" >"$cubin.d"
  exit
fi
sm=${target#sm_}

tools/build/offsets.sh "$header" -MMD -MT "$cubin" -MF "$cubin.d" >"$stem.macros"
sed -n -e '/^#define [A-Z][A-Z0-9_]*(X) /{s/\bX(/$1(/g;s/^#define \([A-Z0-9_]*\)(X) \(.*\)/m4_define(`\1'"'"', `\2'"'"')m4_dnl/p;}' \
  -e 's/^#define \([A-Z][A-Z0-9_]*\) \(..*\)/m4_define(`\1'"'"', `\2'"'"')m4_dnl/p' "$stem.macros" >"$stem.m4"
sed -n 's/^#define \([A-Z][A-Z0-9_]*\) .*/m4_define(`IN_HEADER_\1'"'"')m4_dnl/p' "$stem.macros" >>"$stem.m4"
rm -f "$stem.macros" "$stem.inputs"
for source; do
  # shellcheck disable=SC2086
  m4 -P -E -E --debug=i --debugfile="$stem.inputs" -DSM="$sm" -DARCH="$ARCH" $options \
    "$stem.m4" ptx/frame/macros.m4 "$source"
done >"$stem.joined"
awk '!/^\.(version|target|address_size|extern) / || !seen[$0]++' "$stem.joined" >"$stem.ptx"
echo "$cubin: $0 tools/build/offsets.sh $(sed -n 's/^m4debug: input read from \(ptx\|tests\|tools\)/\1/p' "$stem.inputs" | sort -u | xargs)" >>"$cubin.d"
rm -f "$stem.inputs" "$stem.m4" "$stem.joined"

# ptxas reports serialised wgmmas and an ignored setmaxnreg as mere notes, so any message fails the build.
if ! messages=$("$PTXAS" -arch="$ARCH" -Werror -warn-spills -warn-lmem-usage "$stem.ptx" -o "$cubin" 2>&1) ||
  [ -n "$messages" ]; then
  printf '%s\n' "$messages" >&2
  rm -f "$cubin"
  exit 1
fi
