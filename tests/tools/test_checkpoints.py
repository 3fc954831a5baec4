"""fp4run inspect and check on each writer's files, built here from the formats' descriptions."""

import json
import math
import os
import random
import struct

from files import (
    CODE_VALUES,
    GGUF_F32,
    GGUF_MXFP4,
    GGUF_NVFP4,
    ToolTest,
    gguf,
    gguf_string,
    load,
    numbers,
    safetensors,
)

E, N, K = 2, 3, 128
draw = random.Random(1)
NIBBLES = [draw.randrange(16) for _ in range(E * N * K)]
STACK = bytes(low | high << 4 for low, high in zip(NIBBLES[::2], NIBBLES[1::2], strict=True))
EXPONENTS = {block: [draw.randrange(-3, 4) for _ in range(E * N * K // block)] for block in (16, 32)}
E4M3_STACK = bytes((7 + exponent) << 3 for exponent in EXPONENTS[16])
E8M0_STACK = bytes(127 + exponent for exponent in EXPONENTS[32])
CODES, E4M3, E8M0 = (stack[: len(stack) // E] for stack in (STACK, E4M3_STACK, E8M0_STACK))

PACKED = ("U8", [N, K // 2], CODES)
NV_SCALES = ("F8_E4M3", [N, K // 16], E4M3)
MX_SCALES = ("U8", [N, K // 32], E8M0)
MODELOPT = {"x.weight": PACKED, "x.weight_scale": NV_SCALES, "x.weight_scale_2": numbers("F32", [], 0.25)}
COMPRESSED = {"x.weight_packed": PACKED, "x.weight_scale": NV_SCALES, "x.weight_global_scale": numbers("F32", [1], 4)}
STACKED = {
    "x.weight": ("U8", [E, N, K // 2], STACK),
    "x.weight_scale": ("F8_E4M3", [E, N, K // 16], E4M3_STACK),
    "x.weight_scale_2": numbers("F32", [E], 0.5, 2),
}
BLOCKS, BLOCK_SCALES = ("U8", [E, N, K // 32, 16], STACK), ("U8", [E, N, K // 32], E8M0_STACK)
WORDS = ("U32", [N, K // 8], CODES)
MLX_NV = {"x.weight": WORDS, "x.scales": ("U8", *NV_SCALES[1:])}


def values(block, multipliers):
    scaled = (CODE_VALUES[code] * 2 ** EXPONENTS[block][i // block] for i, code in enumerate(NIBBLES))
    return [value * multipliers[i // (N * K)] for i, value in enumerate(scaled) if i < len(multipliers) * N * K]


def transposed(dtype, stack):
    width = len(stack) // (E * N)
    order = [(e * N + n) * width + column for e in range(E) for column in range(width) for n in range(N)]
    return dtype, [E, width, N], bytes(stack[i] for i in order)


def gguf_blocks(block, scales, scales_in_record):
    data = b""
    for i in range(len(scales)):
        if i % scales_in_record == 0:
            data += scales[i : i + scales_in_record]
        data += bytes(NIBBLES[i * block + j] | NIBBLES[i * block + j + block // 2] << 4 for j in range(block // 2))
    return data


GGUF_MX = {b"x.weight": (GGUF_MXFP4, [N, K], gguf_blocks(32, E8M0, 1))}
GGUF_NV = {
    b"x.weight": (GGUF_NVFP4, [E, N, K], gguf_blocks(16, E4M3_STACK, 4)),
    b"x.scale": (GGUF_F32, [E], struct.pack("<2f", 0.5, 2)),
    b"future": (1000, [5], bytes(9)),
}
TRANSPOSED = {
    "x": transposed("U8", STACK),
    "x_weight_scale": transposed("F8_E4M3", E4M3_STACK),
    "x_weight_scale_2": numbers("F32", [], 2),
}
ALIGNMENT = gguf_string(b"general.alignment") + struct.pack("<I", 4)
STRINGS = gguf_string(b"tokens") + struct.pack("<IIQ", 9, 8, 2) + gguf_string(b"a") + gguf_string(b"bc")

# The writer, its block length, each matrix's multiplier, and the file.
WRITERS: list[tuple[str, int, list[float], bytes]] = [
    ("ModelOpt", 16, [0.25], safetensors(MODELOPT)),
    ("ModelOpt", 16, [0.25], safetensors({**MODELOPT, "x.weight": ("F4", [N, K], CODES)})),
    ("ModelOpt", 16, [0.5, 2], safetensors(STACKED)),
    ("ModelOpt", 16, [2, 2], safetensors(TRANSPOSED)),
    ("compressed-tensors", 16, [0.25], safetensors(COMPRESSED)),
    ("compressed-tensors", 32, [1], safetensors({"x.weight_packed": PACKED, "x.weight_scale": MX_SCALES})),
    ("Quark", 32, [1], safetensors({"x.weight": PACKED, "x.weight_scale": MX_SCALES})),
    ("gpt-oss", 32, [1, 1], safetensors({"x_blocks": BLOCKS, "x_scales": BLOCK_SCALES})),
    ("gpt-oss", 32, [1, 1], safetensors({"x.blocks": BLOCKS, "x.scales": BLOCK_SCALES})),
    ("DeepSeek-V4", 32, [1], safetensors({"x.weight": ("I8", *PACKED[1:]), "x.scale": ("F8_E8M0", *MX_SCALES[1:])})),
    ("MLX", 32, [1], safetensors({"x.weight": WORDS, "x.scales": MX_SCALES})),
    ("MLX", 16, [1], safetensors(MLX_NV)),
    ("MLX", 16, [0.5], safetensors({**MLX_NV, "x.global_scale": numbers("F32", [], 1344)})),
    ("GGUF", 32, [1], gguf(GGUF_MX, version=2)),
    ("GGUF", 16, [0.5, 2], gguf(GGUF_NV, [STRINGS, ALIGNMENT + struct.pack("<I", 128)], alignment=128)),
]
NOT_FP4 = {
    "fp8.weight": ("F8_E4M3", [N, K // 2], CODES),
    "fp8.scale": ("F8_E8M0", [1, 1], b"\x7f"),
    "mxfp8.weight": WORDS,
    "mxfp8.scales": ("U8", [N, K // 64], E8M0[: N * K // 64]),
    "int8.weight": ("I8", *PACKED[1:]),
    "int8.scale": numbers("F32", [], 1),
}
BAD_GGUF = [
    ("truncated", gguf(GGUF_MX)[:-1]),
    ("truncated", gguf(GGUF_MX)[:50]),
    ("truncated", gguf({}, [gguf_string(b"k") + struct.pack("<IIQ", 9, 10, 2**61 + 1)])),
    ("truncated", b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63)),
    ("the limit is 1048576", b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0)),
    ("version 1", gguf(GGUF_MX, version=1)),
    ("big-endian", gguf(GGUF_MX, version=3 << 24)),
    ("nested too deeply", gguf({}, [gguf_string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 100000])),
    ("unknown type 99", gguf({}, [gguf_string(b"k") + struct.pack("<I", 99)])),
    ("power of two", gguf(GGUF_MX, [ALIGNMENT + bytes(4)])),
    ("multiple of the alignment", gguf(GGUF_MX, offsets={b"x.weight": 1})),
    ("overlap", gguf(GGUF_NV, offsets={b"x.scale": 32})),
    ("overflows", gguf({b"x": (GGUF_F32, [2**32, 2**32], b"")})),
    ("5 dimensions", gguf({b"x": (GGUF_F32, [1] * 5, bytes(4))})),
    ("not whole NVFP4 blocks of 64", gguf({b"x": (GGUF_NVFP4, [32], bytes(36))})),
]


def with_byte(tensor, at, byte):
    return tensor[0], tensor[1], tensor[2][:at] + bytes([byte]) + tensor[2][at + 1 :]


def renamed(stem):
    return {stem + name[1:]: tensor for name, tensor in MODELOPT.items()}


class Checkpoints(ToolTest):
    def layers(self, command, path, *arguments, status=0):
        return json.loads(self.fp4run(command, "--json", path, *arguments, status=status).stdout)["layers"]

    def faults(self, tensors):
        (found,) = self.layers("inspect", self.write("model", safetensors(tensors)), status=1)
        return found["faults"]

    def test_every_writer(self):
        for number, (writer, block, multipliers, contents) in enumerate(WRITERS):
            with self.subTest(writer, number=number):
                path = self.write("model", contents)
                (found,) = self.layers("inspect", path)
                experts = E if len(multipliers) > 1 else None
                self.assertEqual(
                    [found[key] for key in ("name", "writer", "format", "experts", "n", "k", "kernel", "faults")],
                    ["x", writer, "nvfp4" if block == 16 else "mxfp4", experts, N, K, "cpu_reference", []],
                )
                self.fp4run("dequantize", path, "-o", self.folder / "values")
                shape = [E, N, K] if experts else [N, K]
                self.assertEqual(load(self.folder / "values"), {"x": (shape, values(block, multipliers))})
                for activations in ("bf16", "fp4"):
                    (ran,) = self.layers("check", path, "--tokens", "2", "--activations", activations)
                    self.assertIsNone(ran["mismatch"])
                    self.assertTrue(ran["checked"] >= 2 * N * len(multipliers) and ran["us"] > 0, ran)

    def test_wider_layers_are_counted(self):
        path = self.write("model", safetensors(NOT_FP4))
        self.assertEqual(self.layers("inspect", path), [])
        self.assertIn("Other layers: 2 mxfp8, 1 int8 (cannot be loaded).", self.fp4run("inspect", path).stdout)
        self.assertEqual([each["format"] for each in self.layers("inspect", path, "--all")], ["mxfp8", "int8", "mxfp8"])
        self.refused("no FP4 layer", "check", path)

    def test_bad_scale_bytes_by_position(self):
        for byte, kind in ((0x7F, "nan_scale"), (0xB8, "negative_scale")):
            scales = with_byte(with_byte(STACKED["x.weight_scale"], (N + 2) * 8 + 5, byte), (N + 2) * 8 + 7, byte)
            (fault,) = self.faults({**STACKED, "x.weight_scale": scales})
            self.assertEqual([fault[key] for key in ("kind", "count", "expert", "row", "block")], [kind, 2, 1, 2, 5])
        path = self.write("model", safetensors({"x.weight": PACKED, "x.weight_scale": with_byte(MX_SCALES, 6, 0xFF)}))
        for command in ("inspect", "check"):
            self.assertIn("FAULT: 1 NaN scale byte at row 1, block 2", self.fp4run(command, path, status=1).stdout)

    def test_bad_global_scales(self):
        names = {"x.weight_scale_2": MODELOPT, "x.input_scale": MODELOPT}
        names |= {"x.weight_global_scale": COMPRESSED, "x.input_global_scale": COMPRESSED}
        for name, tensors in names.items():
            for value in (0, math.inf, math.nan, 1e-42, -1):
                (fault,) = self.faults({**tensors, name: numbers("F32", [], value)})
                self.assertEqual(fault["kind"], "input_scale" if "input" in name else "global_scale")
        (fault,) = self.faults({**STACKED, "x.weight_scale_2": numbers("F32", [E], 1, 0)})
        self.assertIn("'x.weight_scale_2' is 0 for expert 1", fault["text"])
        self.assertIsNone(self.layers("check", self.folder / "model", status=1)[0]["us"])

    def test_tensors_that_do_not_fit(self):
        for cause, tensors in (
            ("do not fit its scales", {**MODELOPT, "x.weight_scale": ("F8_E4M3", [N * 2, K // 32], E4M3)}),
            ("do not fit its scales", {**MODELOPT, "x.weight_scale": ("F8_E4M3", *MX_SCALES[1:])}),
            ("'x.weight_scale_2', is missing", {"x.weight": PACKED, "x.weight_scale": NV_SCALES}),
            ("'weight_scale', are missing", {"x.weight_packed": PACKED}),
            (
                "do not fit its scales, F16 of shape [1]",
                {
                    "x.weight_packed": PACKED,
                    "x.weight_scale": numbers("F16", [1], 1),
                    "x.weight_global_scale": numbers("F32", [], 1),
                },
            ),
            ("one float, or one for each expert", {**MODELOPT, "x.weight_scale_2": numbers("F32", [0])}),
        ):
            self.assertIn(cause, self.faults(tensors)[0]["text"])
            self.assertIn("not run", self.fp4run("check", self.folder / "model", status=1).stdout)

    def test_bad_gguf_files(self):
        for cause, contents in BAD_GGUF:
            with self.subTest(cause):
                self.refused(cause, "inspect", self.write("model.gguf", contents))

    def write_shards(self):
        """Every layer has its tensors in both shards."""
        tensors = list({**renamed("l.10.a"), **renamed("l.1.a"), **renamed("l.2.a"), **renamed("l.1.b")}.items())
        places = {name: f"{i % 2}.safetensors" for i, (name, _) in enumerate(tensors)}
        for shard in (0, 1):
            self.write(f"{shard}.safetensors", safetensors(dict(tensors[shard::2])))
        return places

    def write_index(self, places):
        return self.write(
            "model.safetensors.index.json", json.dumps({"metadata": {"n": 1}, "weight_map": places}).encode()
        )

    def test_sharded_folders(self):
        def names(*arguments):
            return [found["name"] for found in self.layers(*arguments)]

        places = self.write_shards()
        in_order = ["l.1.a", "l.1.b", "l.2.a", "l.10.a"]
        self.assertEqual(names("inspect", self.folder), in_order)
        self.write("consolidated.safetensors", safetensors(renamed("l.1.a")))
        self.refused("occurs twice", "inspect", self.folder)
        self.assertEqual(names("inspect", self.write_index(places)), in_order)
        self.assertEqual(names("check", self.folder), in_order)
        self.assertEqual(names("check", self.folder, "l.1"), in_order[:2])
        self.assertEqual(names("check", self.folder, "l.2.a.weight"), ["l.2.a"])
        self.refused("no FP4 layer 'l.3'", "check", self.folder, "l.3")

    def test_bad_folders(self):
        self.refused("no .safetensors or .gguf file", "inspect", self.folder)
        places = self.write_shards()
        for cause, place in (
            ("9.safetensors: No such", "9.safetensors"),
            ("none of that name", "0.safetensors"),
            ("outside", "../x"),
            ("occurs twice", "./0.safetensors"),
        ):
            self.write_index({**places, "y": place})
            self.refused(cause, "inspect", self.folder)
        self.write_index(places)
        self.write("1.safetensors", b"version https://git-lfs.github.com/spec/v1\n")
        self.refused("1.safetensors: this is a Git LFS pointer", "inspect", self.folder)

    def test_names_cannot_steer_a_terminal_or_break_json(self):
        name = '層"\\\x1b[2J\x9b\n\0\u202e🙂'
        path = self.write("model", safetensors({**renamed(name), name + ".input_scale": numbers("F32", [], 0)}))
        for command in ("inspect", "check"):
            self.assertEqual(self.layers(command, path, status=1)[0]["name"], name)
            text = self.fp4run(command, path, status=1).stdout
            self.assertEqual(text.count('層"\\\\u001b[2J\\u009b\\u000a\\u0000\\u202e🙂'), 2, text)
        self.fp4run("dequantize", path, "-o", self.folder / "values")
        self.assertEqual(list(load(self.folder / "values")), [name])
        path = self.write("model", gguf({b"\xff\x9b.weight": GGUF_MX[b"x.weight"]}))
        self.assertEqual(self.layers("inspect", path)[0]["name"], "\\xff\\x9b")
        self.fp4run("dequantize", path, "-o", self.folder / "values")
        self.assertEqual(list(load(self.folder / "values")), ["\\xff\\x9b"])

    def test_progress_goes_only_to_a_terminal(self):
        path = self.write("model", safetensors(MODELOPT))
        self.assertEqual(self.fp4run("check", path).stderr, "")
        screen, terminal = os.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.fp4run("check", path, stderr=terminal)
        os.set_blocking(screen, False)
        self.assertIn(b"layer 1 of 1\r", os.read(screen, 1000))
