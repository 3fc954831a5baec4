"""What only a GPU reaches, on simulated ones: the smoke test, graphs in bench and check, and the MLP example."""

import json
import random
import subprocess
import unittest
from pathlib import Path

from files import BUILD, ToolTest, numbers, safetensors

ROOT = Path(__file__).resolve().parents[2]


def mlp_checkpoint(hidden, intermediate):
    draw, tensors = random.Random(2), {}
    for name, n, k in (("gate", intermediate, hidden), ("up", intermediate, hidden), ("down", hidden, intermediate)):
        scales = bytes(draw.randrange(0x60, 0x7F) for _ in range(n * k // 16))
        tensors[f"mlp.{name}_proj.weight"] = "U8", [n, k // 2], draw.randbytes(n * k // 2)
        tensors[f"mlp.{name}_proj.weight_scale"] = "F8_E4M3", [n, k // 16], scales
        tensors[f"mlp.{name}_proj.weight_scale_2"] = numbers("F32", [], draw.uniform(1e-4, 3e-4))
    return safetensors(tensors)


class Simulated(ToolTest):
    def simulate(self, target, program, *arguments):
        if not (ROOT / "build/config" / target).read_text().strip():
            raise unittest.SkipTest(f"{target} is left out of the build")
        command = [ROOT / "tests/simulate", target, BUILD / program, *arguments]
        if program == "fp4run":
            command += ["--device", "hsa" if target.startswith("gfx") else "cuda"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_smoke_test(self):
        for target in ("sm_90", "gfx950"):
            with self.subTest(target):
                self.assertRegex(self.simulate(target, "fp4run"), rf"(?s)code for {target}.*\n(\d+) of \1 passed")

    def test_bench_and_check(self):
        model = self.write("model", mlp_checkpoint(128, 64))
        for target in ("sm_90", "gfx950"):
            with self.subTest(target):
                text = self.simulate(target, "fp4run", "bench", "--quick", "--json", "--all-kernels", "2,32,128,a=bf16")
                cases = json.loads(text)["suites"][0]["cases"]
                self.assertEqual([case["chosen"] for case in cases].count(True), 1)
                self.assertEqual([case["us"] for case in cases], sorted(case["us"] for case in cases))
                self.assertIn("FP4 layers: 3, failed: 0", self.simulate(target, "fp4run", "check", "--quick", model))

    def test_gated_mlp_example(self):
        model = self.write("model", mlp_checkpoint(128, 192))
        self.assertIn("replay 3 differs", self.simulate("sm_90", "tools/examples/gated_mlp", model, "mlp"))
