#!/usr/bin/env python3
"""A second opinion on wait states: LLVM's own hazard pass must find no s_nop missing from the gfx950 kernels.

usage: llvm_hazards.py build/gpu/gfx950/kernels.s LLVM_MC LLC

The pass reads MIR, not assembly, so each instruction is translated from the operands that `llvm-mc -show-inst` lists.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

TARGET = ["-mcpu=gfx950", "-mattr=+xnack"]  # replayed loads ask for the most nops
NO_RESULT = re.compile(
    r"S_(CMP|BITCMP|C?BRANCH|NOP|WAITCNT|BARRIER|ENDPGM)|.*_(STORE|WRITE|LOAD_LDS|ATOMIC)_|V_CMP_.*_e32"
)
TWO_RESULTS = re.compile(r"V_(MAD_U64|DIV_SCALE|PERMLANE)")
NAMED_ENCODING = re.compile(r"V_(PK_|READ|FMAAK|.*_(e32|e64|dpp|sdwa)$)")
LABEL = re.compile(r"([.\w]+):")


@dataclass
class Block:
    label: str
    instructions: list[tuple[str, list[str]]] = field(default_factory=list)


def pseudo_opcode(encoded: str) -> str:
    name = re.sub(r"_(vi|gfx9|gfx940|gfx940_vcd)$", "", encoded).replace("ADDC_CO", "ADDC")
    if name.startswith("V_MFMA"):
        return name + "_vgprcd_e64"
    if name.startswith("DS_"):
        return name + "_gfx9"
    return name + "_e64" if name.startswith("V_") and not NAMED_ENCODING.match(name) else name


def implicit_operands(opcode: str) -> list[str]:
    """At least those that LLVM requires. Spare uses of SCC and MODE change no wait state."""
    if opcode.startswith("S_LOAD"):
        return []
    if opcode.startswith("S_CBRANCH_VCC"):
        return ["implicit $vcc"]
    if opcode.startswith("S_"):
        return ["implicit $scc", "implicit-def $scc"]
    operands = ["implicit $exec", "implicit $mode"]
    if re.match(r"V_CMP_.*_e32|V_ADDC", opcode):
        operands.append("implicit-def $vcc")
    if re.match(r"V_ADDC|V_DIV_FMAS|V_CNDMASK_.*_e32", opcode):
        operands.append("implicit $vcc")
    if "_LOAD_LDS_" in opcode:
        operands.append("implicit $m0")
    return operands


def read_kernels(listing: str) -> dict[str, list[Block]]:
    kernels: dict[str, list[Block]] = {}
    blocks: list[Block] = []
    for line in listing.splitlines():
        if match := re.search(r"\.type\s+(\w+)(?<!_many),@function", line):
            blocks = kernels[match[1]] = []
        elif match := LABEL.fullmatch(line):
            blocks.append(Block(match[1]))
        elif match := re.search(r"<MCInst #\d+ (\w+)", line):
            last = blocks[-1].instructions[-1:]
            if last and re.match("S_C?BRANCH|S_ENDPGM", last[0][0]):
                blocks.append(Block(""))
            blocks[-1].instructions.append((pseudo_opcode(match[1]), []))
        elif match := re.search(r"<MCOperand (\w+):([^>]*)>", line):
            operand = "$" + match[2].lower() if match[1] == "Reg" else match[2]
            blocks[-1].instructions[-1][1].append(operand.replace("$m0_gfxpre11", "$m0"))
    for blocks in kernels.values():
        while not blocks[-1].instructions:
            blocks.pop()
    return kernels


def block_lines(blocks: list[Block], number: int, numbers: dict[str, str]) -> Iterator[str]:
    yield f"  bb.{number}:"
    for opcode, given in blocks[number].instructions:
        operands = [numbers.get(operand, operand) for operand in given]
        count = 0 if NO_RESULT.match(opcode) else 2 if TWO_RESULTS.match(opcode) else 1
        results = ", ".join(operands[:count]) + " = " if count else ""
        yield f"    {results}{opcode} {', '.join(operands[count:] + implicit_operands(opcode))}"


def to_mir(name: str, blocks: list[Block]) -> str:
    numbers = {block.label: f"%bb.{number}" for number, block in enumerate(blocks)}
    body = [line for number in range(len(blocks)) for line in block_lines(blocks, number, numbers)]
    return "\n".join(["---", f"name: {name}", "body: |", *body, "...", ""])


def output_of(command: list[str], given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def added_nops(llc: str, mir: str) -> list[str]:
    """Each as the kernel's name and the instruction that the pass makes wait. Ours are marked by their SCC operands."""
    command = [llc, "-mtriple=amdgcn-amd-amdhsa", *TARGET, "-x=mir", "-run-pass=post-RA-hazard-rec"]
    lines = output_of([*command, "-o", "-"], mir).splitlines()
    found, kernel = [], ""
    for line, following in zip(lines, lines[1:], strict=False):
        if line.startswith("name:"):
            kernel = line.split()[1]
        elif re.fullmatch(r"\s*S_NOP \d+", line):
            found.append(f"{kernel}: {line.strip()} before {following.strip()}")
    return found


def main() -> int:
    source, assembler, llc = sys.argv[1:]
    options = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx950", "-asm-macro-max-nesting-depth=64", "-show-inst"]
    kernels = read_kernels(output_of([assembler, *options, source]))
    functions = [to_mir(name, blocks) for name, blocks in kernels.items()]
    missing = added_nops(llc, "".join(functions))
    # The translation is only worth trusting if the pass misses our own nops once they are gone.
    restored = added_nops(llc, re.sub(r" *S_NOP .*\n", "", functions[0]))
    for finding in missing:
        print(finding)
    print(f"{len(kernels)} kernels lack {len(missing)} nops; stripped of its own, the first lacks {len(restored)}")
    return 1 if missing or not restored else 0


if __name__ == "__main__":
    sys.exit(main())
