"""What files and their settings say about a layout is followed, and what is not understood is reported."""

from files import GGUF_F32, gguf, numbers
from test_checkpoints import GGUF_MX, GGUF_NV
from test_checkpoints import values as gguf_values
from weights import Matrix, ModelTest, bf16, e4m3_value, flat, stacked, text_tensor, tiles, transposed

SQUARE, RAGGED, SMALL, MX = Matrix(128, 64), Matrix(40, 96), Matrix(4, 32), Matrix(4, 64, 32)
COMFY = {"x.comfy_quant": text_tensor({"format": "nvfp4"})}
LISTED = {"format_version": "1.0", "layers": {"x": {"format": "nvfp4"}}}
HEADER = {"quant_algo": "NVFP4"}
QUARK = {"x.weight": MX.packed(), "x.weight_scale": MX.linear()}
ONE = numbers("F32", [], 1)


def torchao(kind, parts, **data):
    return {"x.weight": {"_type": kind, "_data": data, "_tensor_data_names": parts}, "tensor_names": ["x.weight"]}


class Marks(ModelTest):
    def test_comfy_by_marker_or_by_header(self):
        for matrix in SQUARE, RAGGED:
            tensors = matrix.modelopt("x", tiled=True, high_first=True)
            self.assert_values(self.model(tensors | COMFY), {"x": matrix.values(0.5)})
            self.assert_values(self.model(tensors | COMFY, quantization_config=HEADER), {"x": matrix.values(0.5)})
            self.assert_values(self.model(tensors, _quantization_metadata=LISTED), {"x": matrix.values(0.5)})
        prefixed = SQUARE.modelopt("model.diffusion_model.x", tiled=True, high_first=True)
        path = self.model(prefixed, _quantization_metadata=LISTED)
        self.assert_values(path, {"model.diffusion_model.x": SQUARE.values(0.5)})
        self.fp4run("check", path, "--quick")

    def test_comfy_markers_that_do_not_fit(self):
        tensors = SQUARE.modelopt("x", tiled=True, high_first=True)
        for cause, marker in (
            ("its comfy_quant says 'int8_tensorwise'", text_tensor({"format": "int8_tensorwise"})),
            ("its comfy_quant says ''", text_tensor({})),
            ("its comfy_quant: line 1: expected", ("U8", [1], b"{")),
            ("another block size", text_tensor({"format": "nvfp4", "group_size": 32})),
            ("rotates", text_tensor({"format": "nvfp4", "convrot": True})),
        ):
            self.assert_fault(self.model(tensors | {"x.comfy_quant": marker}), cause)
        self.assert_fault(self.model(RAGGED.modelopt("x") | COMFY), "said to be tiled")
        self.assert_fault(self.model(tensors | COMFY | SQUARE.modelopt("y")), "it has no mark")
        self.assert_fault(self.model(tensors | COMFY), "its files say that they are tiled", "--scales", "linear")
        self.assert_fault(self.model(tensors | COMFY), "another order of nibbles", "--nibbles", "low")

    def test_comfy_against_settings(self):
        tensors = SQUARE.modelopt("x", tiled=True, high_first=True) | COMFY
        config = {"quantization_config": HEADER | {"swap_weight_nibbles": False}}
        self.assert_fault(self.model(tensors, config), "the model's settings give another")

    def test_modelopt_does_not_record_its_swizzle(self):
        for order in "linear", "tiled":
            tensors = SQUARE.modelopt("x", tiled=order == "tiled")
            for listing in {}, {"_quantization_metadata": LISTED}:
                path = self.model(tensors, quantization_config=HEADER, **listing)
                self.assert_fault(path, "give --scales linear or tiled")
                self.assert_values(path, {"x": SQUARE.values(0.5)}, "--scales", order)
            path = self.model(tensors | RAGGED.modelopt("y", tiled=order == "tiled"), quantization_config=HEADER)
            self.assert_values(path, {"x": SQUARE.values(0.5), "y": RAGGED.values(0.5)})

    def test_modelopt_pads_the_columns_of_scales(self):
        padded = "F8_E4M3", [40, 16], bytes(flat(row + [0] * 10 for row in RAGGED.scales))
        for scales in padded, RAGGED.tiled(16):
            path = self.model(RAGGED.modelopt("x") | {"x.weight_scale": scales}, quantization_config=HEADER)
            self.assert_values(path, {"x": RAGGED.values(0.5)})

    def test_tiles_without_a_mark_need_the_nibble_order(self):
        path = self.model(RAGGED.modelopt("x", tiled=True, high_first=True))
        self.assert_fault(path, "give --nibbles high or low")
        self.assert_values(path, {"x": RAGGED.values(0.5)}, "--nibbles", "high")
        path = self.model(SQUARE.modelopt("x", tiled=True))
        self.assert_values(path, {"x": SQUARE.values(0.5)}, "--scales", "tiled", "--nibbles", "low")
        self.assert_fault(self.model(RAGGED.modelopt("x")), "is that of linear ones", "--scales", "tiled")

    def test_settings_give_both_orders(self):
        settings = HEADER | {"swap_weight_nibbles": True, "checkpoint_weight_scale_layout": "swizzled"}
        tensors = SQUARE.modelopt("x", tiled=True, high_first=True)
        path = self.model(tensors, {"quantization_config": settings})
        self.assert_values(path, {"x": SQUARE.values(0.5)})
        self.assert_values(path / "model.safetensors", {"x": SQUARE.values(0.5)})
        self.assert_values(self.model(tensors, quantization_config=settings), {"x": SQUARE.values(0.5)})
        settings["checkpoint_weight_scale_layout"] = "8x4"
        self.assert_fault(self.model(tensors, {"quantization_config": settings}), "linear and swizzled are read")

    def test_torchao(self):
        for swizzled in False, True:
            scales = ("F8_E4M3", [32, 32], tiles(RAGGED.scales)) if swizzled else RAGGED.linear()
            tensors = {"x._weight_qdata": RAGGED.packed(), "x._weight_scale": scales}
            marks = torchao("NVFP4Tensor", ["qdata", "scale"], is_swizzled_scales=swizzled)
            self.assert_values(self.model(tensors, **marks), {"x": RAGGED.values()})
            self.assert_values(self.model(tensors), {"x": RAGGED.values()})
            marks = torchao("NVFP4Tensor", ["per_tensor_scale", "qdata", "scale"], is_swizzled_scales=swizzled)
            self.assert_fault(self.model(tensors, **marks), "promises the tensor 'x._weight_per_tensor_scale'")
            tensors["x._weight_per_tensor_scale"] = numbers("F32", [], 4)
            self.assert_values(self.model(tensors, **marks), {"x": RAGGED.values(4)})
        self.assert_fault(self.model(tensors, **torchao("Int4Tensor", ["qdata", "scale"])), "says 'Int4Tensor'")

    def test_torchao_tiles_a_stack_as_one_matrix(self):
        both = Matrix(400, 64, 32)
        scales = "F8_E8M0", [2, 64, 16], tiles(both.scales)
        tensors = {"x._weight_qdata": stacked(both.packed(), 2), "x._weight_scale": scales}
        marks = torchao("MXTensor", [], is_swizzled_scales=True, elem_dtype={"_data": "float4_e2m1fn_x2"})
        marks["x.weight"]["_tensor_data_names"] = ["qdata", "scale"]
        self.assert_values(self.model(tensors, **marks), {"x": both.values()})
        marks["x.weight"]["_data"]["block_size"] = 16
        self.assert_fault(self.model(tensors, **marks), "another block size")

    def test_settings_outrank_names(self):
        nvfp4 = SMALL.modelopt("x")
        integers = {"weights": {"num_bits": 4, "type": "int", "group_size": 32}}
        e5m3 = [{"dtype": "fp4", "group_size": 16}, {"dtype": "fp8_e5m3"}]
        for cause, tensors, settings in (
            ("says 'W4A16_AWQ'", nvfp4, {"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}),
            ("says 'NVFP4'", QUARK, HEADER),
            ("says 'FP8'", nvfp4, HEADER | {"quantized_layers": {"x": {"quant_algo": "FP8"}}}),
            ("says 'pack-quantized'", QUARK, {"format": "pack-quantized", "config_groups": {"a": integers}}),
            ("says 'fp8_e5m3'", nvfp4, {"quant_method": "quark", "global_quant_config": {"weight": e5m3}}),
            ("named as a multiplier", nvfp4, {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}),
            ("rotates", nvfp4, HEADER | {"transform_config": {"a": [{"location": "input"}]}}),
        ):
            self.assert_fault(self.model(tensors, {"quantization_config": settings}), cause)
        path = self.model(nvfp4, {"quantization_config": {"quant_method": "modelopt"}})
        (path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "W4A8_AWQ"}}')
        self.assert_fault(path, "hf_quant_config.json says 'W4A8_AWQ'")

    def test_settings_that_agree(self):
        floats = {"weights": {"num_bits": 4, "type": "float", "group_size": 32}}
        deepseek = {"x.weight": ("I8", *MX.packed()[1:]), "x.scale": ("F8_E8M0", *MX.linear()[1:])}
        for tensors, settings in (
            (QUARK, {"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32}}}),
            (QUARK, {"format": "mixed-precision", "config_groups": {"a": floats}}),
            (QUARK, {"quant_algo": "MXFP4", "transform_config": {"a": [{"location": "weight_input"}]}}),
            (deepseek, {"quant_method": "fp8"}),
            (QUARK, {"quant_method": "quark"}),
            (QUARK, {"quant_algo": "MIXED_PRECISION"}),
        ):
            self.assert_values(self.model(tensors, {"quantization_config": settings}), {"x": MX.values()})
        config = {"quantization_config": {"quant_method": "fp8"}, "expert_dtype": "fp8"}
        self.assert_fault(self.model(deepseek, config), "says 'fp8'")
        wide = Matrix(4, 64, 32, e4m3=True)
        config = {"quantization_config": {"quant_algo": "W4A8_NVFP4_FP8", "group_size": 32}}
        self.assert_values(self.model(wide.modelopt("x"), config), {"x": wide.values(0.5)})


class Scales(ModelTest):
    def test_cast_scales(self):
        scales = [e4m3_value(byte) for byte in flat(SMALL.scales)]
        for cast in bf16([4, 2], scales), numbers("F16", [4, 2], *scales), numbers("F32", [4, 2], *scales):
            self.assert_values(self.model(SMALL.modelopt("x") | {"x.weight_scale": cast}), {"x": SMALL.values(0.5)})
        for cause, scale in ("is no E4M3 value", 57), ("negative scale", -1), ("NaN scale", float("nan")):
            cast = numbers("F32", [4, 2], *scales[1:], scale)
            self.assert_fault(self.model(SMALL.modelopt("x") | {"x.weight_scale": cast}), cause)
        self.assert_fault(self.model(QUARK | {"x.weight_scale": bf16([4, 2], [128] * 8)}), "scales were cast")

    def test_gate_and_up_have_their_own_global_scales(self):
        both = Matrix(12, 32)
        globals_ = 1, 2, 4, 8, 0.5, 0.25
        plain = {"x": stacked(both.packed(), 3), "x_weight_scale": stacked(both.linear(), 3)}
        for tensors in plain, {name: transposed(tensor) for name, tensor in plain.items()}:
            tensors["x_weight_scale_2"] = tensors["x_input_scale"] = numbers("F32", [3, 2], *globals_)
            self.assert_values(self.model(tensors), {"x": both.values(lambda row: globals_[row // 2])})
            path = self.model(tensors, {"model_type": "gpt_oss"})
            self.assert_values(path, {"x": both.values(lambda row: globals_[row // 4 * 2 + row % 2])})
            self.fp4run("check", path, "--quick")
        self.assert_fault(self.model(plain | {"x_bias": bf16([3, 4], [0] * 12)}), "whether their rows alternate")
        self.assert_fault(self.model(plain | {"x_weight_scale_2": numbers("F32", [2, 3], *globals_)}), "one float")
        pair = {"weight_scale_2": numbers("F32", [2], 1, 2)}
        fused = SMALL.modelopt("gate_up_proj") | {"gate_up_proj.weight_scale_2": pair["weight_scale_2"]}
        self.assert_values(self.model(fused), {"gate_up_proj": SMALL.values(lambda row: 1 + row // 2)})
        self.assert_fault(self.model(SMALL.modelopt("x") | {"x.weight_scale_2": pair["weight_scale_2"]}), "one float")

    def test_gguf_globals(self):
        codes, scale = GGUF_NV[b"x.weight"], GGUF_NV[b"x.scale"]
        path = self.write("a.gguf", gguf({b"x.weight": codes, b"x.weight.scale": scale}))
        self.assert_values(path, {"x": gguf_values(16, [0.5, 2])})
        path = self.write("b.gguf", gguf(GGUF_MX | {b"x.scale": (GGUF_F32, [1], scale[2][:4])}))
        self.assert_values(path, {"x": gguf_values(32, [0.5])})
        for name in b"x.weight.scale", b"x.gain":
            self.assert_fault(self.write("c.gguf", gguf(GGUF_NV | {name: scale})), "is not understood")
        self.assert_fault(self.folder / "a.gguf", "GGUF has its own", "--nibbles", "high")
        path = self.write("d.gguf", gguf(GGUF_MX | {b"y.weight": (8, [2, 32], bytes(68))}))
        self.assertIn("1 Q8_0 (cannot be loaded)", self.fp4run("inspect", path).stdout)


class Leftovers(ModelTest):
    def test_a_tensor_beside_a_layer(self):
        for name in [
            "x.weight_scale_3",
            "x.weight.scale",
            "x.weight_global_scale",
            "x.weight_zero_point",
            "x.svdquant_lora_a",
            "x.alpha",
            "x.output_scale",
            "x.input_rotation",
            "x.weight_quantizer._amax",
            "x_scale",
        ]:
            path = self.model(SMALL.modelopt("x") | {name: ONE})
            self.assert_fault(path, f"'{name}', F32 of shape [], lies beside it")
        self.fp4run("dequantize", path, "-o", self.folder / "values", "--allow-faults")
        self.assert_fault(self.model(QUARK | {"x.weight_scale_2": ONE}), "lies beside it")
        self.assert_fault(self.model(QUARK | {"x.scale_weight": bf16([4, 1], [2] * 4)}), "lies beside it")
        self.assert_fault(self.model({"x.weight": bf16([1, 2], [1, 2]), "x.weight_scale": ONE}), "lies beside it")

    def test_tensors_that_change_nothing(self):
        others = dict.fromkeys(
            ["x.k_scale", "x.v_scale", "x.input_scale", "x.weight_shape", "x_norm.weight", "xy.scale"], ONE
        )
        others |= {"x.weight_zero_point": ("U8", [2], bytes(2)), "logit_scale": ONE, "tokenizer": ("U8", [8], bytes(8))}
        others |= {"conv.weight": ("F8_E4M3", [1, 1, 1, 2], bytes(2)), "conv.bias": ("F8_E4M3", [1], bytes(1))}
        others |= {"scale_shift_table": ("F8_E4M3", [2, 2], bytes(4)), "position_ids": ("I64", [1, 1], bytes(8))}
        others |= {"attn.bias": ("U8", [4, 4], bytes(16)), "attn.masked_bias": ONE, "attn.scale": ONE}
        others |= {"gate.weight": bf16([1, 2], [1, 2]), "gate.scale": ONE, "gate.tid2eid": ("I32", [2, 2], bytes(16))}
        self.assert_values(self.model(SMALL.modelopt("x") | others), {"x": SMALL.values(0.5)})

    def test_packed_bytes_in_unknown_formats(self):
        codes, scales = SMALL.packed(), SMALL.linear()
        words, halves = ("I32", [4, 4], codes[2]), bf16([4, 2], [1] * 8)
        for tensors in (
            {"y.codes": codes, "y.block_sf": scales},
            {"y.w": codes, "y.e": ("U8", *scales[1:])},
            {"y_q": codes, "y_scale": halves},
            {"y.qweight": words, "y.scales": halves, "y.qzeros": words},
            {"y.weight_packed": words, "y.weight_scale": halves},
            {"y.weight": ("U8", [64, 1], codes[2]), "y.weight.absmax": numbers("F32", [2], 1, 1)},
            {"y.weight": ("U32", *words[1:]), "y.scales": halves, "y.biases": halves},
            {"y.weight": ("I8", *codes[1:]), "y.scale": bf16([4, 1], [1] * 4)},
            {"y.weight": ("U8", [4, 24], bytes(96)), "y.weight_scale": ("U8", [4, 1], bytes(4))},
            {"y.weight": codes},
            {"y.values": ("F4", [4, 32], codes[2])},
            {"y.weight_scale": scales, "y.weight_scale_2": ONE},
            {"y_scales": ("U8", *scales[1:])},
            {**SMALL.modelopt("y"), "y.weight_packed": codes},
        ):
            with self.subTest(list(tensors)):
                path = self.model(SMALL.modelopt("x") | tensors)
                self.assert_fault(path, "faulty: 1.")
                self.fp4run("dequantize", path, "x", "-o", self.folder / "values")
