"""fp4gen against transformers' recorded results, and what it refuses. FP4GEN_DEVICE names the device."""

import json
import os
import struct
import subprocess
import unittest
from pathlib import Path
from unittest import mock

from files import BUILD, ToolTest, load, safetensors
from tiny_checkpoints import CONFIGS, config_of, tensors_of, write_model

DEVICE = os.environ.get("FP4GEN_DEVICE", "cpu")
RECORDS = json.loads(Path(__file__).with_name("tiny_logits.json").read_text())
# The logits have a deviation of about 1. fp4gen's activations are bf16, and the record's float32.
TOLERANCE = 0.08


def listed(ids):
    return ",".join(map(str, ids))


class Fp4genTest(ToolTest):
    def fp4gen(self, *arguments, status=0, **options):
        command = [str(BUILD / "fp4gen"), "--device", DEVICE, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def model(self, kind, form="published", **changes):
        folder = write_model(self.folder / f"{kind}-{form}", kind, form)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        return folder

    def continued(self, model, prompt, steps, *options):
        """The new ids, and the prompt's logits by row."""
        path = self.folder / "logits"
        text = self.fp4gen(model, "--ids", listed(prompt), "--steps", steps, "--logits", path, *options).stdout
        (rows, width), values = load(path)["logits"]
        self.assertEqual(rows, len(prompt))
        return [int(word) for word in text.split()], [values[row * width : (row + 1) * width] for row in range(rows)]

    def largest_error(self, logits, wanted):
        errors = [abs(x - y) for row in wanted for x, y in zip(logits[int(row)], wanted[row], strict=True)]
        self.assertTrue(all(error == error for error in errors))
        return max(errors)

    def assert_matches(self, kind, model, *options):
        record = RECORDS[kind]
        ids, logits = self.continued(model, record["prompt"], len(record["steps"]), *options)
        self.assertLess(self.largest_error(logits, record["logits"]), TOLERANCE)
        self.assertEqual(ids, record["steps"])


class AnyDevice(Fp4genTest):
    def test_published_layouts(self):
        for kind in CONFIGS:
            with self.subTest(kind):
                self.assert_matches(kind, self.model(kind))

    def test_one_token_at_a_time(self):
        for kind in ("qwen3", "qwen3_moe", "gpt_oss"):
            with self.subTest(kind):
                self.assert_matches(kind, self.model(kind), "--batch", 1)

    def test_bf16_models_in_short_batches(self):
        for kind in ("qwen3", "gpt_oss"):
            with self.subTest(kind):
                self.assert_matches(kind, self.model(kind, "bf16"), "--batch", 17)

    def test_quantizing_removes_the_noise(self):
        for kind, form in ("qwen3_moe", "nvfp4"), ("gpt_oss", "mxfp4"):
            with self.subTest(kind):
                model = self.model(kind, "noisy")
                self.assert_matches(kind, model, "--quantize", form)
                _, logits = self.continued(model, RECORDS[kind]["prompt"], 0, "--device", "cpu")
                self.assertGreater(self.largest_error(logits, RECORDS[kind]["logits"]), 2 * TOLERANCE)

    def test_split_keys_and_a_wide_vocabulary_with_random_weights(self):
        """The last token is a batch of its own, after enough keys for splits."""
        for kind, changes in ("gpt_oss", {"num_local_experts": 2}), ("qwen3", {}):
            with self.subTest(kind):
                small = {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 1100}
                config = self.write("config.json", json.dumps(config_of(kind) | small | changes).encode())
                arguments = config, [i * 37 % 1100 for i in range(521)], 1, "--random", "--batch", 260
                ids, logits = self.continued(*arguments)
                _, wanted = self.continued(*arguments[:-1], 521, "--device", "cpu")
                self.assertLess(self.largest_error(logits, {0: wanted[0], 520: wanted[520]}), 0.02)
                self.assertEqual(ids, [logits[-1].index(max(logits[-1]))])

    def test_precision_8_changes_the_logits_a_little(self):
        """Two simulated SMs make so small a product worth rounding."""
        sizes = {"hidden_size": 256, "intermediate_size": 2048, "num_attention_heads": 2, "num_hidden_layers": 1}
        config = self.write("config.json", json.dumps(config_of("llama") | sizes).encode())
        arguments = config, [i * 7 % 40 for i in range(528)], 2, "--random", "--quantize", "mxfp4", "--batch", 528
        with mock.patch.dict(os.environ, FP4_SIM_SMS="2"):
            rounded, exact = (self.continued(*arguments, "--precision", bits)[1] for bits in (8, 16))
        error = self.largest_error(rounded, dict(enumerate(exact)))
        self.assertLess(error, 0.1 * max(map(max, exact)))
        if DEVICE == "cpu" or "FP4_SIM_TARGET" in os.environ:
            self.assertEqual(error > 0, DEVICE != "cpu" and not os.environ["FP4_SIM_TARGET"].startswith("sm_8"))

    def test_a_stop_id_is_the_last(self):
        record = RECORDS["gpt_oss"]
        stop = record["steps"][3]
        wanted = record["steps"][: record["steps"].index(stop) + 1]
        model = self.model("gpt_oss")
        (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, stop]}))
        text = self.fp4gen(model, "--ids", "-", "--batch", 20, input="\r\n".join(map(str, record["prompt"]))).stdout
        self.assertEqual([int(word) for word in text.split()], wanted)

    def test_a_nan_is_reported(self):
        model = self.model("qwen3")
        tensors = tensors_of(config_of("qwen3"), "published")
        dtype, shape, data = tensors["lm_head.weight"]
        tensors["lm_head.weight"] = dtype, shape, data[:-2] + struct.pack("<H", 0xFFC0)
        (model / "model.safetensors").write_bytes(safetensors(tensors))
        self.assertIn("not finite", self.fp4gen(model, "--ids", "1,2", status=1).stderr)

    def test_a_model_too_large(self):
        large = config_of("llama") | {"hidden_size": 1 << 20, "intermediate_size": 1 << 22}
        config = self.write("config.json", json.dumps(large).encode())
        self.assertRegex(self.fp4gen(config, "--random", "--ids", 1, status=1).stderr, r"need [\d.]+ GB, and .* has")


@unittest.skipUnless(DEVICE == "cpu", "these do not depend on the device")
class HostOnly(Fp4genTest):
    def test_other_spellings(self):
        old = config_of("gpt_oss")
        new = {"rope_parameters": old["rope_scaling"] | {"rope_theta": old["rope_theta"]}, "experts_per_token": 2}
        gone = dict.fromkeys(["rope_scaling", "rope_theta", "num_experts_per_tok", "layer_types", "head_dim"])
        self.assert_matches("gpt_oss", self.model("gpt_oss", **new, **gone))
        self.assert_matches("qwen3_moe", self.model("qwen3_moe", num_experts=None, num_local_experts=6))

    def test_the_context_limit(self):
        model = self.model("qwen3_moe", max_position_embeddings=5)
        self.assertEqual(len(self.fp4gen(model, "--ids", "1,2,3").stdout.split()), 3)
        for ids, steps in ("1,2,3", 4), ("1,2,3,4,5,6", 0):
            self.assertIn("context limit of 5", self.fp4gen(model, "--ids", ids, "--steps", steps, status=1).stderr)

    def test_refusals_leave_earlier_logits_whole(self):
        earlier = self.write("out/logits", b"earlier")
        for cause, changes, *options in (
            ("'gpt2' is not supported", {"model_type": "gpt2"}),
            ("outside the vocabulary of 40", {}, "--ids", "1,40"),
            ("an id is '-1'", {}, "--ids", "3,-1"),
            ("an id is '2.5'", {}, "--ids", "2.5"),
            ("has no ids", {}, "--ids", ""),
            ("lacks hidden_size", {"hidden_size": None}),
            ("vocab_size is not a finite number", {"vocab_size": "many"}),
            ("num_attention_heads is 2.5", {"num_attention_heads": 2.5}),
            ("heads have 96 dimensions", {"head_dim": 96}),
            ("'longrope' is not supported", {"rope_parameters": {"rope_type": "longrope"}}),
            ("part of a head", {"partial_rotary_factor": 0.5}),
            ("only silu", {"hidden_act": "gelu"}),
            ("is 96 x 64, but config.json makes it 128 x 64", {"intermediate_size": 128}),
            ("no layer model.layers.2.", {"num_hidden_layers": 3}),
            ("more layers than", {"num_hidden_layers": 1}),
            ("quantised already", {}, "--quantize", "mxfp4"),
            ("must be nvfp4 or mxfp4", {}, "--quantize", "int4"),
            ("must be 8 or 16", {}, "--precision", "4"),
            ("no option --temperature", {}, "--temperature"),
        ):
            with self.subTest(cause):
                done = self.fp4gen(self.model("qwen3", **changes), "--ids", 1, "--logits", earlier, *options, status=1)
                self.assertRegex(done.stderr, r"\Afp4gen: [^\n]*\n\Z")
                self.assertIn(cause, done.stderr)
                self.assertEqual([path.read_bytes() for path in earlier.parent.iterdir()], [b"earlier"])

    def test_bench(self):
        small = {"num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1, "vocab_size": 4000}
        config = self.write("config.json", json.dumps(config_of("gpt_oss") | small).encode())
        text = self.fp4gen(config, "--random", "--quantize", "mxfp4", "--bench").stdout
        self.assertRegex(text, r"decode, context 128 to 256: [\d.]+ tokens/s.*; \d{2,3} of the 128 tokens are distinct")
        self.assertRegex(text, r"prompt of 2048: \d+ tokens/s")
