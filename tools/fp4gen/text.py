"""Continues text with fp4gen, and shows it as it comes. Needs `pip install tokenizers`.

python tools/fp4gen/text.py MODEL "Once upon a time" [FP4GEN_OPTION...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer


def find_program() -> str:
    built = Path(os.environ.get("FP4_BUILD") or Path(__file__).resolve().parents[2] / "build", "fp4gen")
    return shutil.which(built) or shutil.which("fp4gen") or sys.exit("fp4gen is neither built nor on PATH")


def main(model: str, text: str, *options: str) -> int:
    path = Path(model, "tokenizer.json")
    if not path.is_file():
        sys.exit(f"{path} is missing")
    tokenizer = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 needs it, and transformers installs an earlier one
        tokenizer = tokenizer.compile()
    ids = list(tokenizer.encode(text).ids)
    shown = ""
    command = [find_program(), model, "--ids", "-", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        assert program.stdin and program.stdout
        program.stdin.write(",".join(map(str, ids)))
        program.stdin.close()
        for line in program.stdout:
            ids.append(int(line))
            whole = tokenizer.decode(ids).rstrip("\N{REPLACEMENT CHARACTER}")  # the next id may complete it
            print(whole[len(shown) :], end="", flush=True)
            shown = whole
    print()
    return program.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
