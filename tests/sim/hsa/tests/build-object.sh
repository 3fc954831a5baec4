#!/bin/sh
# usage: build-object.sh FILE.s|FILE.ll|FILE.mir
# Makes FILE.hsaco for a test. Exits 77 where the build has no LLVM, or that LLVM has no llc.
set -eu
source=$1 stem=${1%.*}
LLVM_MC='' LLD=''
# shellcheck source=/dev/null
. build/config/gfx950
llc=$(dirname "$LLVM_MC")/$(basename "$LLVM_MC" | sed 's/llvm-mc/llc/')
tests/needs gfx950
[ "$source" = "$stem.s" ] || tests/needs "$llc"
compile() {
  "$llc" -mtriple=amdgcn-amd-amdhsa -mcpu=gfx950 -filetype=obj "$@" "$source" -o "$stem.o"
}
case $source in
*.s) "$LLVM_MC" -triple=amdgcn-amd-amdhsa -mcpu=gfx950 -filetype=obj "$source" -o "$stem.o" ;;
*.ll) compile ;;
*) compile -start-before=post-RA-hazard-rec ;;
esac
"$LLD" -shared "$stem.o" -o "$stem.hsaco"
