#!/bin/sh
# Holds the wait-state rules to LLVM's hazard pass. That pass puts its s_nop between each pair of hazard-pairs.txt;
# the rules must then be content, and must object to one wait state fewer.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
awk '
function expand(line,    range, name, i) {
  sub(/^[a-z]+ /, "", line)
  sub(/FP4_16/, "V_MFMA_SCALE_F32_16X16X128_F8F6F4_f4_f4_vgprcd_e64", line)
  sub(/FP8_16/, "V_MFMA_SCALE_F32_16X16X128_F8F6F4_f4_f8_vgprcd_e64", line)
  sub(/FP4_32/, "V_MFMA_SCALE_F32_32X32X64_F8F6F4_f4_f4_vgprcd_e64", line)
  while (match(line, /[VS]\[[0-9]+:[0-9]+\]/)) {
    split(substr(line, RSTART + 2, RLENGTH - 3), range, ":")
    name = ""
    for (i = range[1] + 0; i <= range[2] + 0; i++)
      name = name (name ? "_" : "$") tolower(substr(line, RSTART, 1)) "gpr" i
    line = substr(line, 1, RSTART - 1) name substr(line, RSTART + RLENGTH)
  }
  return line
}
# LLVM lets any MFMA take the whole result of another as its addend at once. The rules ask for equal passes too.
function chains_unequally(a, b,    chains) {
  chains = "^.vgpr0_vgpr1_vgpr2_vgpr3 = V_MFMA.*, .vgpr0_vgpr1_vgpr2_vgpr3,"
  return a ~ chains && b ~ chains && (a ~ /_f8_/) != (b ~ /_f8_/)
}
$1 == "first" || $1 == "both" { first[NR] = expand($0) }
$1 == "second" || $1 == "both" { second[NR] = expand($0) }
END {
  print "--- |"
  for (i in first)
    for (j in second)
      if (!chains_unequally(first[i], second[j]))
        printf "  define amdgpu_kernel void @line_%d_then_%d() #0 { ret void }\n", i, j
  print "  attributes #0 = { \"amdgpu-no-dispatch-ptr\" \"amdgpu-no-queue-ptr\" \"amdgpu-no-dispatch-id\" }"
  print "..."
  for (i in first)
    for (j in second)
      if (!chains_unequally(first[i], second[j]))
        printf "---\nname: line_%d_then_%d\nmachineFunctionInfo:\n  isEntryFunction: true\n" \
               "body: |\n  bb.0:\n    %s\n    %s\n    S_ENDPGM 0\n...\n", i, j, first[i], second[j]
}' tests/sim/hsa/tests/hazard-pairs.txt >"$work/pairs.mir"
tests/sim/hsa/tests/build-object.sh "$work/pairs.mir"
"$FP4_BUILD/tests/sim/hsa/inspect" nops "$work/pairs.hsaco"
