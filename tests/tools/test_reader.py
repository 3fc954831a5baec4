"""fp4_checkpoint.h, through load.c. FP4 views are judged by what the library's product makes of them."""

import json
import struct
import subprocess

from files import BUILD, gguf, numbers
from test_checkpoints import GGUF_NV, K, N
from test_checkpoints import values as gguf_values
from weights import Matrix, ModelTest, bf16, e4m3_value, flat, stacked, text_tensor, tiles, transposed

NVFP4, MXFP4, F16, BF16, F32, FP8, MXFP8 = range(1, 8)
ALLOW_FAULTS, SETTINGS_ONLY = "open_flags=1", "open_flags=2"
GATE, UP = "part=1", "part=2"
Q, KEY, V = Matrix(6, 32), Matrix(2, 32), Matrix(2, 32, seed=1)
FP8_BYTES = bytes((0x30 + i * 7 % 40) | (i % 3 == 0) << 7 for i in range(130 * 160))


def fp8_rows(n, k, scale):
    return [[e4m3_value(FP8_BYTES[row * k + column]) * scale(row, column) for column in range(k)] for row in range(n)]


def fp8(n, k):
    return "F8_E4M3", [n, k], FP8_BYTES[: n * k]


def floats(loaded):
    data = bytes.fromhex(loaded["data"])
    return list(struct.unpack(f"<{len(data) // 4}f", data))


class Reader(ModelTest):
    def drive(self, path, *words, status=0):
        done = subprocess.run([BUILD / "tests/tools/load", path, *words], capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotRegex(done.stderr, "Sanitizer|runtime error")
        return done.stderr if status else json.loads(done.stdout)

    def load(self, path, *words):
        """The same must come of loading to the host and to a device."""
        on_host, on_device = self.drive(path, *words), self.drive(path, *words, "device=1")
        self.assertEqual(on_device, on_host | {"mapped": 0})
        return on_host

    def assert_refused(self, cause, path, *words):
        self.assertIn(cause, self.drive(path, *words, status=1))

    def assert_multiplies(self, loaded, matrices, biases=None):
        """`matrices` has each expert's rows."""
        wanted = []
        for rows, bias in zip(matrices, biases or [[0] * len(matrices[0])] * len(matrices), strict=True):
            wanted += flat([w + b for w, b in zip(column, bias, strict=True)] for column in zip(*rows, strict=True))
        self.assertEqual(loaded["product"], wanted)

    def test_a_layer_is_the_mapped_file(self):
        path = self.model(Q.modelopt("q") | {"q.bias": bf16([6], range(6)), "q.input_scale": numbers("F32", [], 3)})
        for name in "q", "q.weight":
            loaded = self.load(path, name)
            self.assertEqual([loaded[key] for key in ("shape", "type", "mapped")], [[0, 6, 32], NVFP4, 1])
            self.assertEqual([loaded[key] for key in ("global", "global_ptr", "input_global")], [0.5, None, 3])
            self.assert_multiplies(loaded, [Q.rows(0.5)], [range(6)])
        self.assert_refused("no layer or tensor 'k'", path, "k")

    def test_q_k_and_v_of_three_writers(self):
        tensors = (
            Q.modelopt("q") | KEY.modelopt("k", 2, True, True) | {"k.comfy_quant": text_tensor({"format": "nvfp4"})}
        )
        tensors |= {"v.weight_packed": V.packed(), "v.weight_scale": V.linear(), "v.bias": bf16([2], [1, 2])}
        tensors |= {"v.weight_global_scale": numbers("F32", [1], 8), "v.input_global_scale": numbers("F32", [1], 0.25)}
        loaded = self.load(self.model(tensors | {"q.input_scale": numbers("F32", [], 3)}), "q", "k", "v")
        self.assertEqual((loaded["row_globals"], loaded["input_global"]), ([0.5] * 6 + [2, 2, 0.125, 0.125], 4))
        self.assert_multiplies(loaded, [Q.rows(0.5) + KEY.rows(2) + V.rows(0.125)], [[0] * 8 + [1, 2]])

    def test_equal_global_scales_stay_one(self):
        loaded = self.load(self.model(Q.modelopt("q") | KEY.modelopt("k")), "q", "k")
        self.assertEqual((loaded["global"], loaded["row_globals"]), (0.5, None))

    def test_what_cannot_be_joined(self):
        tensors = Q.modelopt("q") | Matrix(2, 64).modelopt("long") | {"wide.weight": bf16([1, 32], [1] * 32)}
        path = self.model(tensors | KEY.modelopt("e.0.w") | Q.modelopt("e.1.w"))
        self.assert_refused("'long' is 2 x 64, which does not fit 'q'", path, "q", "long")
        self.assert_refused("'q' is nvfp4 and 'wide' is bf16", path, "q", "wide")
        self.assert_refused("cannot be joined", path, "q", "e.*.w")
        self.assert_refused("'e.1.w' is 6 x 32, which does not fit 'e.0.w'", path, "e.*.w")
        self.assert_refused("no stack of experts", path, "q", "experts=1")
        self.assertEqual(floats(self.load(path, "q", "wide", f"type={F32}")), Q.values(0.5) + [1] * 32)

    def test_experts_are_stacked_by_number(self):
        gates, ups = ([Matrix(2, 32, seed=first + e) for e in range(11)] for first in (0, 20))
        tensors = {"experts.3.gate.input_scale": numbers("F32", [], 5)}
        for e in range(11):
            tensors |= gates[e].modelopt(f"experts.{e}.gate", 2**e) | ups[e].modelopt(f"experts.{e}.up", 3)
        path = self.model(tensors, {"num_experts": 11})
        loaded = self.load(path, "experts.*.gate")
        self.assertEqual((loaded["shape"], loaded["input_globals"]), ([11, 2, 32], [0, 0, 0, 5] + [0] * 7))
        self.assert_multiplies(loaded, [gates[e].rows(2**e) for e in range(11)])
        loaded = self.load(path, "experts.*.gate", "experts.*.up", "first_expert=9")
        self.assert_multiplies(loaded, [gates[e].rows(2**e) + ups[e].rows(3) for e in (9, 10)])
        self.assert_refused("but 'experts.*.up' has 11", path, "experts.*.up", "first_expert=9", "experts=3")
        self.assert_refused("'experts.11.up'", self.model(tensors, {"num_experts": 12}), "experts.*.up")
        gap = {name: tensor for name, tensor in tensors.items() if ".4." not in name}
        self.assert_refused("'experts.4.up'", self.model(gap), "experts.*.up")

    def test_gate_and_up_come_apart(self):
        both = Matrix(8, 32, 32)
        rows, biases = [both.rows()[:4], both.rows()[4:]], [range(4), range(4, 8)]
        oss = {"x_blocks": ("U8", [2, 4, 1, 16], both.packed()[2]), "x_scales": stacked(both.linear(), 2)}
        halves = {"x": stacked(both.packed(), 2), "x_weight_scale": stacked(both.linear(), 2)}
        for tensors, config, parts in (
            (oss, None, {GATE: slice(0, 4, 2), UP: slice(1, 4, 2), "part=0": slice(4)}),
            (halves, {"model_type": "qwen3_moe"}, {GATE: slice(2), UP: slice(2, 4)}),
        ):
            path = self.model(tensors | {"x_bias": bf16([2, 4], range(8))}, config)
            for part, taken in parts.items():
                self.assert_multiplies(self.load(path, "x", part), [r[taken] for r in rows], [b[taken] for b in biases])
                self.assert_multiplies(
                    self.load(path, "x", part, "first_expert=1"), [rows[1][taken]], [biases[1][taken]]
                )

    def test_gguf(self):
        values = gguf_values(16, [0.5, 2])
        rows = [values[row * K : (row + 1) * K] for row in range(2 * N)]
        self.assert_multiplies(self.load(self.write("m.gguf", gguf(GGUF_NV)), "x"), [rows[:N], rows[N:]])

    def test_faults_are_refused_unless_allowed(self):
        dtype, shape, scales = KEY.linear()
        for cause, change in (
            ("NaN scale byte at row 1, block 1", {"x.weight_scale": (dtype, shape, scales[:3] + b"\x7f")}),
            ("negative scale byte", {"x.weight_scale": (dtype, shape, scales[:3] + b"\xb8")}),
            ("is not understood", {"x.weight_scale_3": numbers("F32", [], 1)}),
            ("'x.weight_scale_2' is 0", {"x.weight_scale_2": numbers("F32", [], 0)}),
        ):
            path = self.model(KEY.modelopt("x") | change)
            self.assert_refused(cause, path, "x")
            self.assert_refused(cause, path, "x", f"type={F32}")
            self.assertEqual(self.load(path, "x", ALLOW_FAULTS, GATE)["shape"], [0, 1, 32])
        self.assert_multiplies(self.load(path, "x", ALLOW_FAULTS), [KEY.rows(0)])
        dead = self.model(KEY.modelopt("x") | {"x.input_scale": numbers("F32", [], float("inf"))})
        self.assertEqual(self.load(dead, "x")["input_global"], 0)
        self.assert_refused("its bias is BF16", self.model(KEY.modelopt("x") | {"x.bias": bf16([1], [1])}), "x")

    def test_a_pre_quant_scale_cannot_be_overlooked(self):
        path = self.model(Q.modelopt("q") | KEY.modelopt("k") | {"q.pre_quant_scale": bf16([32], range(32))})
        self.assert_refused("FP4_LOAD_PRE_QUANT_SCALE", path, "q")
        self.assertEqual(self.load(path, "q", "flags=1")["pre_quant_scale"], list(range(32)))
        self.assert_refused("differ in pre_quant_scale", path, "q", "k", "flags=1")

    def test_floats(self):
        tensors = {
            "odd": ("U8", [1], b"\0"),
            "head.weight": bf16([2, 3], range(6)),
            "norm.weight": bf16([3], [1, 2, 3]),
        }
        path = self.model(tensors)
        loaded = self.load(path, "head")
        self.assertEqual((loaded["type"], loaded["data"]), (BF16, tensors["head.weight"][2].hex()))
        self.assertEqual(self.load(path, "head", f"type={F16}")["data"], numbers("F16", [6], *range(6))[2].hex())
        loaded = self.load(path, "norm.weight", f"type={F32}")
        self.assertEqual((loaded["shape"], floats(loaded)), ([0, 1, 3], [1, 2, 3]))
        self.assert_refused("neither a layer nor", path, "odd")
        self.assert_refused("load.type is 1", path, "head", "type=1")

    def test_stacks_of_floats_lie_as_their_model_has_them(self):
        for n, k, config, store in (
            (4, 3, {"model_type": "qwen3_moe", "hidden_size": 3}, lambda tensor: tensor),
            (4, 3, {"model_type": "qwen3_vl_moe", "text_config": {"hidden_size": 3}}, transposed),
            (3, 3, {"model_type": "gpt_oss", "hidden_size": 3}, transposed),
        ):
            tensors = {"e.gate_up_proj": store(bf16([2, n, k], range(2 * n * k)))}
            loaded = self.load(self.model(tensors, config), "e.gate_up_proj")
            self.assertEqual((loaded["shape"], loaded["data"]), ([2, n, k], bf16([], range(2 * n * k))[2].hex()))
        self.assert_refused("only config.json tells", self.model(tensors), "e.gate_up_proj")

    def test_16_bit_layers_multiply(self):
        for tensor in bf16([2, 16], range(32)), numbers("F16", [2, 16], *range(32)):
            self.assert_multiplies(self.load(self.model({"x.weight": tensor}), "x"), [[range(16), range(16, 32)]])

    def test_fp8(self):
        for scale, key, wanted in (([], "global", 2), ([2, 1], "row_globals", [2, 3]), ([2], "row_globals", [2, 3])):
            path = self.model(
                {"x.weight": fp8(2, 48), "x.weight_scale": numbers("F32", scale, *[2, 3][: 1 + bool(scale)])}
            )
            loaded = self.load(path, "x")
            self.assertEqual((loaded["type"], loaded["data"], loaded[key]), (FP8, FP8_BYTES[:96].hex(), wanted))
            factors = wanted if scale else [wanted] * 2
            self.assert_multiplies(loaded, [fp8_rows(2, 48, lambda row, column, factors=factors: factors[row])])
        values = [e4m3_value(byte) * (2 + i // 48) for i, byte in enumerate(FP8_BYTES[:96])]
        self.assertEqual(floats(self.load(path, "x", f"type={F32}")), values)
        bare = {"x.weight": fp8(2, 48)}
        self.assertEqual(self.load(self.model(bare), "x")["global"], 0)
        self.assert_refused("scale is missing", self.model(bare, {"quantization_config": {"quant_method": "fp8"}}), "x")

    def test_mxfp8(self):
        scales = [[126, 127], [128, 129]]
        plain = "U8", [2, 2], bytes(flat(scales))
        comfy = {
            "x.weight_scale": ("F8_E8M0", [128, 4], tiles(scales)),
            "x.comfy_quant": text_tensor({"format": "mxfp8"}),
        }
        for tensors in (
            {"x.weight": fp8(2, 64), "x.weight_scale": plain},
            {"x.weight": ("U32", [2, 16], FP8_BYTES[:128]), "x.scales": plain},
            {"x.weight": fp8(2, 64), **comfy},
        ):
            loaded = self.load(self.model(tensors), "x")
            self.assertEqual(
                (loaded["type"], loaded["data"], loaded["scales"]), (MXFP8, FP8_BYTES[:128].hex(), "7e7f8081")
            )
            self.assert_multiplies(
                loaded, [fp8_rows(2, 64, lambda row, column: 2 ** (scales[row][column // 32] - 127))]
            )

    def test_fp8_in_blocks(self):
        for scales in (0.5, 1, 2, 4), (0.5, 1, 2, 3):
            path = self.model({"x.weight": fp8(130, 160), "x.weight_scale_inv": numbers("F32", [2, 2], *scales)})
            values = [
                e4m3_value(byte) * scales[i // 160 // 128 * 2 + i % 160 // 128] for i, byte in enumerate(FP8_BYTES)
            ]
            self.assert_values(path, {"x": values}, "--all")
            if scales[3] == 3:
                self.assert_refused("loads only as floats", path, "x")
            else:
                self.assertEqual(self.load(path, "x")["scales"], "7e7e7e7e7f" * 128 + "8080808081" * 2)
                self.assert_multiplies(
                    self.load(path, "x"), [[values[at : at + 160] for at in range(0, len(values), 160)]]
                )

    def test_fp8_blocks_are_not_taken_for_others(self):
        tensors = {"gate_up_proj.weight": fp8(130, 32), "gate_up_proj.weight_scale": numbers("F32", [2, 1], 1, 2)}
        self.assertEqual(self.load(self.model(tensors), "gate_up_proj")["scales"], "7f" * 128 + "80" * 2)
        config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [96, 96]}}
        self.assert_refused("do not fit", self.model(tensors, config), "gate_up_proj")

    def test_what_a_model_holds(self):
        tensors = Q.modelopt("q") | {"q.k_scale": numbers("F32", [], 1), "norm.weight": bf16([1], [1])}
        tensors |= {"head.weight": bf16([1, 2], [1, 2]), "head.bias": bf16([1], [1]), "lost.weight": Q.packed()}
        listed = self.drive(self.model(tensors), "list")
        layers = {"head": ["bf16", BF16, 0, 1, 2, 0], "lost": ["", 0, 0, 0, 0, 1], "q": ["nvfp4", NVFP4, 0, 6, 32, 0]}
        self.assertEqual(listed["layers"], layers)
        self.assertEqual(listed["owners"], {name: name.split(".")[0] for name in tensors} | {"norm.weight": ""})

    def test_settings(self):
        config = {"a": {"b": [1e-5, "full"]}, "tie": True, "none": None}
        path = self.model({}, config)
        for key, wanted in (
            ("a.b.0", [2, "1e-05", "", 0]),
            ("a.b.1", [3, "0", "full", 0]),
            ("a.b", [4, "0", "", 2]),
            ("a", [5, "0", "", 1]),
            ("tie", [1, "1", "", 0]),
            *((key, [0, "0", "", 0]) for key in ("none", "a.b.2", "a.c", "tie.x", "")),
        ):
            self.assertEqual(self.drive(path, f"setting={key}"), wanted)
        alone = self.write("shapes.json", json.dumps(config).encode())
        self.assertEqual(self.drive(alone, SETTINGS_ONLY, "setting=tie")[0], 1)

    def test_a_long_message_keeps_its_cause(self):
        self.assert_refused("...", self.folder / ("x" * 240))
        self.assert_refused("No such file or directory\n", self.folder / ("x" * 240))
