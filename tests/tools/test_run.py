"""fp4run run: every valid file works, and every bad one is refused with its cause and leaves the output alone."""

import json
import math
import os
import resource
import struct

from files import ToolTest, container, describe, load, numbers, safetensors

# Every value of a is 1, and b's rows hold 2 and -3 times scale 2: the product is [128, -192].
A = numbers("F16", [1, 32], *[1] * 32)
CODES = b"\x44" * 16 + b"\xdd" * 16
CASE = {"a": A, "b": ("U8", [2, 16], CODES), "b_scale": ("U8", [2, 2], b"\x40" * 4)}
PRODUCT = {"c": ([1, 2], [128, -192])}
GATED = {**CASE, "b2": CASE["b"], "b2_scale": CASE["b_scale"]}
MOE = {"a": A, "b": ("U8", [2, 1, 16], CODES), "b_scale": ("U8", [2, 1, 2], b"\x40" * 4)}
A32 = numbers("F32", [32], *[1] * 32)
ONE = numbers("F32", [], 1)
# Two experts with 16 hidden values. Each weight is 1 in the first, and 2 in the second.
LAYER = {"a": A, "b": ("U8", [2, 16, 16], b"\x22" * 256 + b"\x44" * 256), "b_scale": ("U8", [2, 16, 2], b"\x38" * 64)}
LAYER |= {"down": ("U8", [2, 32, 8], LAYER["b"][2]), "down_scale": ("U8", [2, 32, 1], b"\x38" * 64)}
LOGITS = numbers("F32", [1, 2], 0, 5)
STRAY_TENSORS = "b_global_scale row_index B_GLOBAL b.global bGlobal bais bias1 b3 a_scales weight_scale_2 input_scale"
STRAY_TENSORS += " adend residual offsets logits down 0.bias act_limit"
STRAY_KEYS = "act-limit actLimit act_limt limit swiglu_limit quantise activations out_dtype eps b_global topk"


def case(tensors=CASE, **metadata):
    return safetensors(tensors, **{"format": "nvfp4", "out": "f32", **metadata})


def lone(data=b"\0\0\0\0", **changes):
    return container({"t": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4], **changes}}, data)


def pair(second_offsets, size):
    entry = {"dtype": "U8", "shape": [4]}
    return container(
        {"t": {**entry, "data_offsets": [0, 4]}, "u": {**entry, "data_offsets": second_offsets}}, bytes(size)
    )


def without(name):
    return case({key: value for key, value in CASE.items() if key != name})


EMPTY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
BAD_CONTAINERS = [
    ("is empty", b""),
    ("truncated", b"\x02\0\0"),
    ("truncated", case()[:40]),
    ("truncated", case()[:-1]),
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
    ("neither GGUF nor safetensors", b"<!DOCTYPE html><html></html>"),
    ("the limit is 100000000", struct.pack("<Q", 2**64 - 1) + b"{}"),
    ("belong to no tensor", case() + b"\0"),
    ("'t' and 'u' overlap", pair([2, 6], 6)),
    ("gap of 1 bytes", pair([5, 9], 9)),
    ("overflows", lone(shape=[2**32, 2**32])),
    ("overflows", lone(shape=[2**63])),
    ("overflows 64 bits", lone(data_offsets=[0, 2**64 + 4])),
    ("truncated", lone(data_offsets=[2**64 - 5, 2**64 - 1])),
    ("end not before begin", lone(data_offsets=[4, 0])),
    ("more than two", lone(data_offsets=[0, 4, 4])),
    ("takes 5 bytes, but its data_offsets span 4", lone(shape=[5])),
    ("not a whole number of bytes", lone(dtype="F4", shape=[7])),
    ("'Q4' is not a safetensors dtype", lone(dtype="Q4")),
    ("whole number from 0 up", lone(shape=[-4])),
    ("whole number from 0 up", lone(shape=[4.0])),
    ("has no shape", container({"t": {"dtype": "U8", "data_offsets": [0, 0]}})),
    ("nested too deeply", container(b'{"t":{"extra":' + b"[" * 1000000)),
    ("expected an object", container(b"[" * 1000000)),
    ("'t' occurs twice", container(b'{"t":' + EMPTY + b',"\\u0074":' + EMPTY + b"}")),
    ("'k' occurs twice", container(b'{"__metadata__":{"k":"1","k":"2"}}')),
    ("over 1048576 entries", container(b'{"__metadata__":{' + b'"":"",' * 2**20 + b'"":""}}')),
    ("expected a string", container({"__metadata__": {"act_limit": 7}})),
    ("expected a string", container(b'{"t":' + EMPTY + b",}")),
    ("expected nothing more", container(b"{} x")),
    ("valid UTF-8", container(b'{"\xc0\x80":' + EMPTY + b"}")),
    ("surrogate pair", container(b'{"\\ud800":' + EMPTY + b"}")),
    ("valid escape", container(b'{"\\q":' + EMPTY + b"}")),
    ("closing quote", container(b'{"\n":' + EMPTY + b"}")),
]
BAD_CASES = [
    ("no format; the valid ones are: nvfp4, mxfp4", safetensors(CASE)),
    ("unknown op 'conv'; the valid ones are: gemm, grouped, moe, quantize, layer", case(op="conv")),
    ("unknown out 'f8'; the valid ones are: f16, bf16, f32", case(out="f8")),
    ("unknown format '\\u001b[2J'", case(format="\x1b[2J")),
    ("gives out twice", case(OUT="f16")),
    ("act_alpha must be a finite decimal number", case(act_alpha="1.7x")),
    ("act_offset must be a finite decimal number", case(act_offset="nan")),
    ("act_limit is -1, but it cannot be negative", case(GATED, act_limit="-1")),
    ("'a_global' is -1", case({"a": A, "a_global": numbers("F32", [], -1)}, op="quantize")),
    ("no norm_eps", case({**CASE, "norm": A32})),
    ("'norm' is missing", case(norm_eps="1e-5")),
    ("call for the shape [1, 2]", case({**CASE, "addend": numbers("F32", [2], 0, 0)})),
    ("call for the shape [2]", case({**CASE, "b_row_global": numbers("F32", [1], 1)})),
    ("unknown invariant 'yes'", case(invariant="yes")),
    ("unknown precision '4'", case(precision="4")),
    ("FP4_SITU needs one", case(GATED, activation="situ")),
    ("only FP4_SITU has one", case(GATED, act_up_limit="3")),
    ("'down' is missing", case(op="layer")),
    ("must map back", case({**CASE, "down": CASE["b"]}, op="layer")),
    ("exactly one of the tensors", case(LAYER, op="layer")),
    ("no top_k", case({**LAYER, "logits": LOGITS}, op="layer")),
    ("top_k must be a whole number", case({**LAYER, "logits": LOGITS}, op="layer", top_k="1.5")),
    ("router.top_k is 3", case({**LAYER, "logits": LOGITS}, op="layer", top_k="3")),
    ("'weights' is missing", case({**LAYER, "choices": numbers("I32", [1, 1], 0)}, op="layer")),
    ("'bias' looks like", case({f"0.{name}": t for name, t in CASE.items()} | {"bias": ONE}, op="grouped")),
    ("'norm' looks like", case({"a": A, "norm": A32}, op="quantize")),
    ("MXFP4 takes no global", case({"a": A, "a_global": numbers("F32", [], 2)}, op="quantize", format="mxfp4")),
    ("aiter layout is for mxfp4", case(layout="aiter")),
    ("quantize=even does not give nvfp4", case(quantize="even")),
    ("'a' is missing", without("a")),
    ("'b_scale' is missing", without("b_scale")),
    ("'b2' is missing", case({**CASE, "bias2": numbers("F32", [2], 0, 0)})),
    ("K differs", case({**CASE, "a": numbers("F16", [2, 16], *[1] * 32)})),
    ("multiple of 16", case({**CASE, "a": numbers("F16", [4, 8], *[1] * 32)})),
    ("batch differs", case({**CASE, "a": numbers("F16", [1, 1, 32], *[1] * 32)})),
    ("needs 2 or 3 dimensions", case({**CASE, "a": numbers("F16", [32], *[1] * 32)})),
    ("below 2^31", case({**CASE, "a": ("F16", [0, 2**40], b"")})),
    ("call for the shape [2, 2]", case({**CASE, "b_scale": ("U8", [4], b"\x40" * 4)})),
    ("call for the shape [512]", case(layout="blocked")),
    ("call for the shape [2]", case({**CASE, "bias": numbers("F32", [3], 0, 0, 0)})),
    ("call for the shape []", case({**CASE, "b_global": numbers("F32", [2], 1, 1)})),
    ("must be F32", case({**CASE, "bias": numbers("F16", [2], 0, 0)})),
    ("must be U8 or F8_E4M3", case({**CASE, "b_scale": ("F8_E8M0", [2, 2], b"\x40" * 4)})),
    ("only FP4 codes and F8_E4M3 have scales", case({**CASE, "a_scale": ("U8", [1, 2], b"\x38" * 2)})),
    ("'1.a' is missing", case({f"{i}.{name}": t for i in (0, 2) for name, t in CASE.items()}, op="grouped")),
    ("offsets[2] is 2", case({**MOE, "offsets": numbers("I32", [3], 0, 1, 2)}, op="moe")),
    ("offsets[2] is 0", case({**MOE, "offsets": numbers("I32", [3], 0, 1, 0)}, op="moe")),
    ("offsets[0] is 1", case({**MOE, "offsets": numbers("I32", [3], 1, 1, 1)}, op="moe")),
]
BAD_CASES += [(f"'{name}' looks like an operand", case({**CASE, name: ONE})) for name in STRAY_TENSORS.split()]
BAD_CASES += [(f"'{key}' looks like a setting", case(**{key: "7"})) for key in STRAY_KEYS.split()]


class Run(ToolTest):
    def result(self, contents):
        self.fp4run("run", self.write("case", contents), "-o", self.folder / "out")
        return load(self.folder / "out")

    def test_any_order_whitespace_and_escapes(self):
        header, data = describe(CASE)
        header = {name: dict(reversed(entry.items())) for name, entry in reversed(header.items())}
        text = json.dumps({**header, "__metadata__": {"format": "nvfp4", "out": "f32"}}, indent="\t")
        text = text.replace("\n", "\r\n").replace('"b_scale"', '"\\u0062\\u005Fscale"') + "  "
        self.assertEqual(self.result(container(text.encode(), data)), PRODUCT)

    def test_tensors_and_fields_that_are_ignored(self):
        extras = {
            "重み🙂": ("BOOL", [1], b"\1"),
            "a\0": ("F64", [0, 7], b""),
            "deep": ("F6_E2M3", [1] * 40 + [4], bytes(3)),
        }
        header, data = describe({**extras, **CASE})
        header["a"]["note"] = {"any": [1.5e-3, -2, None, True, "x"]}
        header["__metadata__"] = {"format": "nvfp4", "out": "f32", "автор": ""}
        for ascii_only in (False, True):
            text = json.dumps(header, ensure_ascii=ascii_only).encode()
            self.assertEqual(self.result(container(text, data)), PRODUCT)

    def test_every_alignment(self):
        for padding in range(8):
            tensors = {"pad": ("U8", [padding], bytes(padding)), "b_global": numbers("F32", [], 1), **CASE}
            self.assertEqual(self.result(case(tensors)), PRODUCT)

    def test_typed_codes_and_scales(self):
        typed = {"a": A, "b": ("F4", [2, 32], CODES)}
        self.assertEqual(self.result(case({**typed, "b_scale": ("F8_E4M3", [2, 2], b"\x40" * 4)})), PRODUCT)
        self.assertEqual(
            self.result(case({**typed, "b_scale": ("F8_E8M0", [2, 1], b"\x80" * 2)}, format="mxfp4")), PRODUCT
        )

    def test_metadata_in_any_letter_case(self):
        self.assertEqual(self.result(safetensors(CASE, FORMAT="NvFp4", Out="F32", op="GEMM", layout="Linear")), PRODUCT)

    def test_a_zero_is_not_the_default(self):
        self.assertEqual(self.result(case({**CASE, "b_global": numbers("F32", [], 0)}))["c"][1], [0, 0])
        self.assertEqual(self.result(case(GATED, act_alpha="0"))["c"][1], [128 * 128 / 2, 192 * 192 / 2])
        limited = self.result(case(GATED, act_alpha="0", act_limit="0", act_offset="1"))["c"][1]
        self.assertTrue(math.isclose(limited[0], 0, abs_tol=1e-30) and limited[1] == -96, limited)

    def test_files_of_version_1_keep_their_meaning(self):
        notes = dict.fromkeys(("c", "c_scale", "c_expected", "expected", "reference", "seed", "x", "w"), ONE)
        self.assertEqual(self.result(case({**CASE, **notes}, note="", format_version="1", groups="")), PRODUCT)
        self.assertEqual(self.result(case(act_limit="7", act_offset="1")), PRODUCT)
        self.result(safetensors({**CASE, "a": ("BF16", [1, 32], b"\x80\x3f" * 32)}, format="nvfp4"))
        self.assertIn(b'"F16"', (self.folder / "out").read_bytes())
        self.assertEqual(load(self.folder / "out"), PRODUCT)
        sixes = {**CASE, "a": numbers("F16", [1, 32], *[6] * 32)}
        under_one = {"c": ([1, 16], [0x77] * 16), "c_scale": ([1, 2], [0x38] * 2)}
        self.assertEqual(self.result(case(sixes, op="quantize")), under_one)
        batch = {"a": numbers("F16", [2, 1, 32], *[1] * 64), "b": MOE["b"], "b_scale": MOE["b_scale"]}
        self.assertEqual(self.result(case({**batch, "b_global": numbers("F32", [1], 2)}))["c"][1], [256, -384])

    def test_a_dead_input_scale_counts_as_none(self):
        for scale in (0, -1, math.inf, math.nan):
            got = self.result(case({**CASE, "a_global": numbers("F32", [], scale)}, quantize="nvfp4"))["c"][1]
            self.assertEqual([round(value, 3) for value in got], [128, -192])

    def test_a_layer(self):
        got = self.result(case({**LAYER, "logits": LOGITS}, op="layer", top_k="1", routed_scale="0.5"))
        self.assertEqual(got, {"c": ([1, 32], [64 * 2 * 16 * 0.5] * 32)})

    def test_an_empty_batch(self):
        tensors = {"a": ("F16", [0, 1, 32], b""), "b": ("U8", [0, 2, 16], b""), "b_scale": ("U8", [0, 2, 2], b"")}
        self.assertEqual(self.result(case(tensors)), {"c": ([0, 1, 2], [])})

    def assert_only_old_output(self):
        self.assertEqual((self.folder / "out").read_bytes(), b"old")
        self.assertEqual(sorted(os.listdir(self.folder)), ["case", "out"])

    def test_bad_files(self):
        out = self.write("out", b"old")
        for cause, contents in BAD_CONTAINERS + BAD_CASES:
            with self.subTest(cause):
                self.refused(cause, "run", self.write("case", contents), "-o", out)
                self.assert_only_old_output()

    def test_a_write_that_fails_half_way(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

        self.refused(
            "File too large", "run", self.write("case", case()), "-o", self.write("out", b"old"), preexec_fn=limit
        )
        self.assert_only_old_output()

    def test_bad_paths(self):
        path = self.write("case", case())
        os.mkfifo(self.folder / "pipe")
        self.refused("No such file", "run", self.folder / "absent", "-o", self.folder / "out")
        self.refused("is a folder", "run", self.folder, "-o", self.folder / "out")
        self.refused("not a regular file", "run", self.folder / "pipe", "-o", self.folder / "out")
        self.refused("No such file", "run", path, "-o", self.folder / "absent" / "out")
        self.refused("Is a directory", "run", path, "-o", self.folder)
        self.refused("the case file itself", "run", path, "-o", path)
        self.assertEqual(path.read_bytes(), case())

    def test_a_link_and_a_mode_survive(self):
        target = self.write("target", b"old")
        target.chmod(0o640)
        (self.folder / "out").symlink_to(target)
        self.result(case())
        self.assertEqual((load(target), target.stat().st_mode & 0o777), (PRODUCT, 0o640))

    def test_a_link_that_leads_nowhere_survives(self):
        link = self.folder / "out"
        link.symlink_to("absent/target")
        self.refused("No such file", "run", self.write("case", case()), "-o", link)
        self.assertTrue(link.is_symlink())
