"""Random quantised matrices with known values, to be stored in any writer's way."""

import json
import random
import struct

from files import CODE_VALUES, ToolTest, load, numbers, safetensors


def round_up(number, multiple):
    return -(-number // multiple) * multiple


def e4m3_value(byte):
    magnitude = (byte & 7) / 512 if byte & 0x78 == 0 else (1 + (byte & 7) / 8) * 2.0 ** ((byte >> 3 & 15) - 7)
    return -magnitude if byte & 0x80 else magnitude


def bf16(shape, values):
    return "BF16", shape, b"".join(struct.pack("<f", value)[2:] for value in values)


def text_tensor(contents):
    text = json.dumps(contents).encode()
    return "U8", [len(text)], text


def flat(rows):
    return [item for row in rows for item in row]


def tiles(rows, width=None):
    """Padding holds NaN, which must reach no value and be no fault."""
    width = width or round_up(len(rows[0]), 4)
    out = bytearray(b"\xff" * round_up(len(rows), 128) * width)
    for r, row in enumerate(rows):
        for c, byte in enumerate(row):
            out[(r // 128 * (width // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = byte
    return bytes(out)


class Matrix:
    def __init__(self, n, k, block=16, seed=0, e4m3=None):
        draw = random.Random(f"{n} {k} {seed}")
        self.n, self.k, self.block = n, k, block
        self.e4m3 = block == 16 if e4m3 is None else e4m3
        scale_range = (0x30, 0x48) if self.e4m3 else (124, 131)
        self.codes = [[draw.randrange(16) for _ in range(k)] for _ in range(n)]
        self.scales = [[draw.randrange(*scale_range) for _ in range(k // block)] for _ in range(n)]
        self.scale_type = "F8_E4M3" if self.e4m3 else "U8"

    def scale(self, byte):
        return e4m3_value(byte) if self.e4m3 else 2.0 ** (byte - 127)

    def rows(self, multiplier=1):
        """`multiplier` is a number, or gives one for a row."""
        of_row = multiplier if callable(multiplier) else lambda row: multiplier
        return [
            [CODE_VALUES[code] * self.scale(scales[i // self.block]) * of_row(r) for i, code in enumerate(codes)]
            for r, (codes, scales) in enumerate(zip(self.codes, self.scales, strict=True))
        ]

    def values(self, multiplier=1):
        return flat(self.rows(multiplier))

    def packed(self, high_first=False):
        codes = flat(self.codes)
        pairs = zip(codes[high_first::2], codes[not high_first :: 2], strict=True)
        return "U8", [self.n, self.k // 2], bytes(low | high << 4 for low, high in pairs)

    def linear(self):
        return self.scale_type, [self.n, self.k // self.block], bytes(flat(self.scales))

    def tiled(self, width=None):
        data = tiles(self.scales, width)
        return self.scale_type, [round_up(self.n, 128), len(data) // round_up(self.n, 128)], data

    def modelopt(self, name, multiplier=0.5, tiled=False, high_first=False):
        return {
            f"{name}.weight": self.packed(high_first),
            f"{name}.weight_scale": self.tiled() if tiled else self.linear(),
            f"{name}.weight_scale_2": numbers("F32", [], multiplier),
        }


def stacked(tensor, experts):
    dtype, (rows, *rest), data = tensor
    return dtype, [experts, rows // experts, *rest], data


def transposed(tensor):
    dtype, (experts, rows, columns), data = tensor
    size = len(data) // (experts * rows * columns)
    order = [(e * rows + r) * columns + c for e in range(experts) for c in range(columns) for r in range(rows)]
    return dtype, [experts, columns, rows], b"".join(data[i * size : (i + 1) * size] for i in order)


class ModelTest(ToolTest):
    def model(self, tensors, config=None, **metadata):
        """Writes a new folder."""
        name = f"model{len(list(self.folder.iterdir()))}"
        metadata = {key: json.dumps(value) for key, value in metadata.items()}
        path = self.write(f"{name}/model.safetensors", safetensors(tensors, **metadata)).parent
        if config is not None:
            (path / "config.json").write_text(json.dumps(config))
        return path

    def assert_values(self, path, wanted, *options):
        self.fp4run("inspect", path, *options)
        self.fp4run("dequantize", path, "-o", self.folder / "values", *options)
        got = {name: values for name, (_, values) in load(self.folder / "values").items()}
        self.assertEqual(got.keys(), wanted.keys())
        for name in wanted:
            self.assertTrue(got[name] == wanted[name], f"{name} has wrong values")

    def assert_fault(self, path, cause, *options):
        done = self.fp4run("inspect", path, *options, status=1)
        self.assertIn(cause, done.stdout + done.stderr)
        self.fp4run("dequantize", path, "-o", self.folder / "unwritten", *options, status=1)
        self.assertFalse((self.folder / "unwritten").exists())
