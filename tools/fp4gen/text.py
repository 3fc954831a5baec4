"""Continues text with fp4gen, and shows it as it comes. Needs `pip install tokenizers`.

python tools/fp4gen/text.py MODEL "Once upon a time" [FP4GEN_OPTION...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def find_program() -> str:
    built = Path(os.environ.get("FP4_BUILD") or Path(__file__).resolve().parents[2] / "build", "fp4gen")
    return shutil.which(built) or shutil.which("fp4gen") or sys.exit("fp4gen is neither built nor on PATH")


def main(model: str, text: str, *options: str) -> int:
    path = Path(model, "tokenizer.json")
    if not path.is_file():
        sys.exit(f"{path} is missing")
    tokenizer = Tokenizer.from_file(str(path))
    prompt = tokenizer.encode(text).ids
    decoder = DecodeStream(ids=prompt, skip_special_tokens=True)
    command = [find_program(), model, "--ids", "-", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        assert program.stdin and program.stdout
        program.stdin.write(",".join(map(str, prompt)))
        program.stdin.close()
        for line in program.stdout:
            print(text + (decoder.step(tokenizer, int(line)) or ""), end="", flush=True)
            text = ""
    print()
    return program.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
