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

tools/build/offsets.sh asm/arguments.h -MMD -MT "$hsaco" -MF "$hsaco.d" >"$stem.S"
echo "#include \"$source\"" >>"$stem.S"
cc -E -undef -nostdinc -I. -MMD -MT "$hsaco" -MF - -x assembler-with-cpp - <"$stem.S" -o "$stem.s" >>"$hsaco.d"
"$LLVM_MC" -triple=amdgcn-amd-amdhsa -mcpu=gfx950 -filetype=obj --fatal-warnings -asm-macro-max-nesting-depth=64 \
  "$stem.s" -o "$stem.o"
"$LLD" -shared --discard-all --fatal-warnings "$stem.o" -o "$hsaco"
rm "$stem.S" "$stem.o"
