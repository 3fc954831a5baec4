#!/bin/sh
# usage: assemble.sh SOURCE OUTPUT.hsaco
# Preprocesses, assembles and links a gfx950 code object. Where the target is left out, the object is empty.
set -eu
source=$1 hsaco=$2
stem=${hsaco%.hsaco}
LLVM_MC=
. build/config/gfx950
if [ -z "$LLVM_MC" ]; then
  : >"$hsaco"
  echo "$hsaco: $source" >"$hsaco.d"
  exit
fi

cc -E -undef -nostdinc -x assembler-with-cpp -I. -MMD -MT "$hsaco" -MF "$hsaco.d" "$source" -o "$stem.s"
"$LLVM_MC" -triple=amdgcn-amd-amdhsa -mcpu=gfx950 -filetype=obj --fatal-warnings -asm-macro-max-nesting-depth=64 \
  "$stem.s" -o "$stem.o"
"$LLD" -shared --discard-all --fatal-warnings "$stem.o" -o "$hsaco"
rm "$stem.o"
