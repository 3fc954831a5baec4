"""What the tests of fp4run share: writers of good and bad files, and a way to run the program."""

import json
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ.get("FP4_BUILD") or Path(__file__).resolve().parents[2] / "build")
PACKINGS = {"F32": "f", "F16": "e", "I32": "i"}
CODE_VALUES = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
GGUF_F32, GGUF_MXFP4, GGUF_NVFP4 = 0, 39, 40


def numbers(dtype, shape, *values):
    return dtype, shape, struct.pack(f"<{len(values)}{PACKINGS[dtype]}", *values)


def container(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def describe(tensors):
    """From {name: (dtype, shape, bytes)} to a header and its data."""
    header, data = {}, b""
    for name, (dtype, shape, contents) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(contents)]}
        data += contents
    return header, data


def safetensors(tensors, **metadata):
    header, data = describe(tensors)
    return container({"__metadata__": metadata, **header}, data)


def load(path):
    """Gives {name: (shape, values)}."""
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    tensors = {}
    for name, entry in json.loads(contents[8:start]).items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        values = struct.iter_unpack("<" + PACKINGS.get(entry["dtype"], "B"), contents[begin:end])
        tensors[name] = entry["shape"], [value for (value,) in values]
    return tensors


def gguf_string(text):
    return struct.pack("<Q", len(text)) + text


def gguf(tensors, entries=(), version=3, alignment=32, offsets=None):
    """`tensors` is {name bytes: (type number, shape, bytes)}; `entries` are whole metadata entries."""
    head, data = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(entries)) + b"".join(entries), b""
    for name, (kind, shape, contents) in tensors.items():
        data += bytes(-len(data) % alignment)
        head += gguf_string(name) + struct.pack(f"<I{len(shape)}Q", len(shape), *reversed(shape))
        head += struct.pack("<IQ", kind, (offsets or {}).get(name, len(data)))
        data += contents
    return head + bytes(-len(head) % alignment) + data


class ToolTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents)
        return path

    def fp4run(self, *arguments, status=0, **options):
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("stderr", subprocess.PIPE)
        command = [str(BUILD / "fp4run"), "--device", "cpu", *arguments]
        done = subprocess.run(command, encoding="utf-8", timeout=120, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotRegex(done.stderr or "", "Sanitizer|runtime error")
        return done

    def refused(self, cause, *arguments, status=1, **options):
        done = self.fp4run(*arguments, status=status, **options)
        self.assertRegex(done.stderr, r"\Afp4run: [^\n]*\n\Z")
        self.assertIn(cause, done.stderr)
