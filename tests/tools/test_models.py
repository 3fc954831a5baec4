"""A model is whole or it is refused; and what fp4run dequantize does with its output."""

import gzip
import json
import pickle
import resource
import signal
import struct
import subprocess

from files import BUILD, gguf, gguf_string, load, numbers, safetensors
from test_checkpoints import GGUF_NV
from test_checkpoints import values as gguf_values
from weights import Matrix, ModelTest, bf16

OLD, NEW = Matrix(2, 32), Matrix(2, 32, seed=1)
INDEX = "m/model.safetensors.index.json"


def split(number, count, tensors):
    keys = {b"split.no": (2, "H", number), b"split.count": (2, "H", count), b"split.tensors.count": (5, "i", tensors)}
    return [gguf_string(key) + struct.pack(f"<I{code}", kind, value) for key, (kind, code, value) in keys.items()]


class Pieces(ModelTest):
    def write_split(self, pattern, promised=2):
        parts = [{}, {b"x.weight": GGUF_NV[b"x.weight"]}, {b"x.scale": GGUF_NV[b"x.scale"]}]
        return [self.write(pattern.format(i + 1), gguf(part, split(i, 3, promised))) for i, part in enumerate(parts)]

    def test_split_gguf(self):
        paths = self.write_split("a/m-{:05}-of-00003.gguf")
        for path in *paths, paths[0].parent:
            self.assert_values(path, {"x": gguf_values(16, [0.5, 2])})
        paths.pop().unlink()
        for path in *paths, paths[0].parent:
            self.assert_fault(path, "m-00003-of-00003.gguf, which is missing")

    def test_renamed_and_mixed_up_gguf_pieces(self):
        paths = self.write_split("a/part{}.gguf")
        self.assert_values(paths[0].parent, {"x": gguf_values(16, [0.5, 2])})
        self.assert_fault(paths[1], "split.count promises 3 GGUF files")
        paths[2].write_bytes(paths[0].read_bytes())
        self.assert_fault(paths[0].parent, "not the pieces of one split")
        self.assert_fault(self.write_split("b/m-{:05}-of-00003.gguf", 3)[0], "promises 3 tensors")

    def test_numbered_shards_without_an_index(self):
        for number, (pattern, numbers_) in enumerate(
            (
                ("{:05}-of-00003", (1, 2, 3)),
                ("{:05}-of-00002", (0, 1, 2)),
                ("{}-of-10", range(1, 11)),
                ("{:02}-of-10", range(1, 11)),
            )
        ):
            paths = [
                self.write(f"{number}/m-{pattern.format(i)}.safetensors", safetensors(OLD.modelopt(f"x{i}")))
                for i in numbers_
            ]
            for path in paths[0], paths[-1], paths[0].parent:
                self.assert_values(path, {f"x{i}": OLD.values(0.5) for i in numbers_})
            paths[1].unlink()
            for path in paths[0], paths[0].parent:
                self.assert_fault(path, f"{paths[1].name}, which is missing")

    def write_model(self, shards, index=INDEX):
        """A later shard's tensors override an earlier one's."""
        places: dict[str, str] = {}
        for shard, tensors in shards.items():
            self.write(f"m/{shard}.safetensors", safetensors(tensors))
            places |= dict.fromkeys(tensors, f"{shard}.safetensors")
        return self.write(index, json.dumps({"weight_map": places}, indent=2).encode()), places

    def test_the_index_overrides_older_copies(self):
        index, _ = self.write_model({"z": OLD.modelopt("x") | OLD.modelopt("y"), "a": NEW.modelopt("x", 2)})
        for path in index, index.parent, index.parent / "a.safetensors", index.parent / "z.safetensors":
            self.assert_values(path, {"x": NEW.values(2), "y": OLD.values(0.5)})

    def test_files_outside_the_index_are_named(self):
        index, _ = self.write_model({"a": OLD.modelopt("x")})
        self.write("m/extra.safetensors", safetensors(OLD.modelopt("y")))
        self.assertIn("leaves out: 1, such as extra.safetensors", self.fp4run("inspect", index.parent).stdout)

    def test_a_layer_that_was_replaced_leaves_its_scales_behind(self):
        index, places = self.write_model(
            {"z": OLD.modelopt("x") | OLD.modelopt("y"), "a": {"x.weight": bf16([1, 2], [3, 4])}}
        )
        del places["x.weight_scale"], places["x.weight_scale_2"], places["y.weight_scale_2"]
        index.write_text(json.dumps({"weight_map": places}))
        self.assert_values(index, {"x": [3, 4], "y": OLD.values(0.5)}, "--all")

    def test_an_index_of_another_name_promises_its_shards(self):
        index, _ = self.write_model({"a": OLD.modelopt("x"), "b": OLD.modelopt("y")}, "m/other.safetensors.index.json")
        (index.parent / "b.safetensors").unlink()
        for path in index.parent, index.parent / "a.safetensors":
            self.assert_fault(path, "b.safetensors: No such file")

    def test_a_header_promises_layers(self):
        listing = {"layers": {"x": {"format": "nvfp4"}, "y": {"format": "nvfp4"}}}
        self.assert_fault(self.model(OLD.modelopt("x"), _quantization_metadata=listing), "promises the layer 'y'")

    def test_json_as_editors_save_it(self):
        index, _ = self.write_model({"a": OLD.modelopt("x")})
        index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        config = self.write("m/config.json", b'\xef\xbb\xbf{\r\n"limit": [0.0, Infinity], "a": NaN}\r\n')
        self.assert_values(index.parent, {"x": OLD.values(0.5)})
        for cause, contents in (
            ("config.json: this is UTF-16 text", "{}".encode("utf-16")),
            ("config.json: line 2: expected a string at byte 9 of the JSON; JSON has no comma", b'{"a": 1,\n}'),
            ("JSON has no comments", b"// mine\n{}"),
            ("config.json: expected an object", b"[]"),
            ("the JSON is nested too deeply", b"[" * 100000),
        ):
            config.write_bytes(contents)
            self.refused(cause, "inspect", index.parent)
        config.write_text("{}")
        self.refused("name the model's folder", "inspect", config)

    def test_files_of_other_types(self):
        for cause, contents in (
            ("a zip archive", b"PK\3\4" + bytes(range(30))),
            ("a Python pickle", pickle.dumps(list(range(30)), 2)),
            ("gzip data", gzip.compress(safetensors(OLD.modelopt("x")), mtime=0)),
            ("a NumPy array", b"\x93NUMPY\1\0v\0{'descr'"),
            ("a GGML file", b"tjgg\3\0\0\0" + bytes(30)),
            ("HTML", b"<!DOCTYPE html>"),
            ("JSON text", b'{"abcd":{"error": "not found"}}'),
            ("this is text", b"Entry not found"),
            ("unfinished download", bytes(4096)),
            ("this is neither GGUF nor safetensors", bytes(range(8, 255))),
        ):
            path = self.write("model.safetensors", contents)
            self.refused(cause, "inspect", path)
            self.assertNotRegex(self.fp4run("inspect", path, status=1).stderr.split(": ", 2)[2], r"\d{4}|header")
        header = b"{" + b" " * 0x27E + b"}"  # its length is how a pickle starts
        self.fp4run("inspect", self.write("model.safetensors", struct.pack("<Q", len(header)) + header))


class Dequantize(ModelTest):
    def test_layers_by_name(self):
        path = self.model(
            OLD.modelopt("a.1") | NEW.modelopt("a.2") | OLD.modelopt("b") | {"c.weight": bf16([1, 1], [2])}
        )
        for words, names in ([], ["a.1", "a.2", "b"]), (["a"], ["a.1", "a.2"]), (["c", "--all"], ["c"]):
            self.fp4run("dequantize", path, *words, "-o", self.folder / "out")
            self.assertEqual(list(load(self.folder / "out")), names)
        self.refused("no FP4 layer 'c'", "dequantize", path, "c", "-o", self.folder / "out")
        self.refused("needs -o", "dequantize", path, status=2)

    def test_nothing_is_lost(self):
        path = self.model(OLD.modelopt("x") | OLD.modelopt("y", 0), {})
        for own in "model.safetensors", "config.json":
            self.refused("the model's own files", "dequantize", path, "x", "-o", path / own)
        out = self.write("out/values", b"old")
        self.refused("layer 'y': 'y.weight_scale_2' is 0", "dequantize", path, "-o", out)

        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

        self.refused("File too large", "dequantize", path, "x", "-o", out, preexec_fn=limit_files)
        self.assertEqual([each.read_bytes() for each in out.parent.iterdir()], [b"old"])
        self.fp4run("dequantize", path, "-o", out, "--allow-faults")
        self.assertEqual(load(out)["y"][1], OLD.values(0))

    def test_a_layer_larger_than_the_buffer(self):
        n, k = 700, 2048
        codes = b"".join(bytes([0x11 * (row % 8)]) * (k // 2) for row in range(2 * n))
        tensors = {"x.weight": ("U8", [2, n, k // 2], codes), "x.weight_scale_2": numbers("F32", [2], 2, 4)}
        tensors["x.weight_scale"] = "F8_E4M3", [2, n, k // 16], b"\x38" * (2 * n * k // 16)
        self.fp4run("dequantize", self.model(tensors), "-o", self.folder / "out")
        rows = (struct.pack("<f", (0, 1, 2, 3, 4, 6, 8, 12)[row % 8] * (1 + row // n)) * k for row in range(2 * n))
        self.assertTrue((self.folder / "out").read_bytes().endswith(b"".join(rows)))

    def test_an_interruption_leaves_no_draft(self):
        def hold_back_a_signal():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            signal.raise_signal(signal.SIGTERM)

        out = self.write("out/values", b"old")
        command = [str(BUILD / "fp4run"), "dequantize", self.model(OLD.modelopt("x")), "-o", out]
        done = subprocess.run(command, preexec_fn=hold_back_a_signal, capture_output=True, text=True)
        self.assertIn("Interrupted", done.stderr)
        self.assertEqual([each.read_bytes() for each in out.parent.iterdir()], [b"old"])
