#!/bin/sh
# usage: disassembly.sh TARGET
# Every product kernel's machine code has all three block-scaled MMAs, feeds them by TMA and touches no local memory, and the
# quantisers convert natively.
set -eu
cubin=build/gpu/$1/sm_100.cubin
tests/needs "$1" nvdisasm
products=$(grep -c '^  X(' ptx/sm_100/sm_100.h)

# The disassembler has two names for the NVFP4 instruction.
nvdisasm --print-code --no-dataflow "$cubin" | sed 's/UTCOMMA.BLOCK16/UTCOMMA.4X/' | awk -v expected="$products" '
  function need(instruction) {
    if (!((name, instruction) in seen)) {
      print name " has no " instruction
      failed = 1
    }
  }
  /^\.text\./ { name = substr($1, 7, length($1) - 7); names[name] }
  /^ +\/\*[0-9a-f]+\*\// { seen[name, $2 ~ /^@/ ? $3 : $2] }
  / (LDL|STL)[. ]/ { print name " uses local memory"; failed = 1 }
  END {
    for (name in names) {
      if (name ~ /prepare/) {
        need("F2FP.SATFINITE.E2M1.F32.PACK_AB_MERGE_C")
      } else if (name !~ /upload/) {
        found++
        need("UTCOMMA.4X")
        need("UTCOMMA")
        need("UTCQMMA")
        need(name ~ /gated/ ? "STG.E.128" : "STG.E.ENL2.256")
        need("UTCCP.T.S.4x32dp128bit")
        need("UTMALDG.3D" (name ~ /pair|stack/ ? ".MULTICAST" : ""))
        need("UTCBAR" (name ~ /pair|stack/ ? ".MULTICAST" : ""))
      }
    }
    print found + 0 " of " expected " product kernels found"
    exit failed || found != expected
  }'
