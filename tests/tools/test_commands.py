"""The command line, info and bench, on the C back end."""

import json
import math

from files import ToolTest


class Commands(ToolTest):
    def bench(self, *arguments, status=0):
        return json.loads(self.fp4run("bench", "--json", *arguments, status=status).stdout)["suites"]

    def test_help_version_and_info(self):
        self.assertIn("usage: fp4run", self.fp4run("bench", "--help").stdout)
        info = json.loads(self.fp4run("info", "--json").stdout)
        self.assertEqual(self.fp4run("--version").stdout, f"fp4run {info['version']}\n")
        self.assertEqual((info["device"]["backend"], info["kernels"]), ("cpu", ["cpu_reference"]))
        self.assertIn("C back end", self.fp4run("info").stdout)

    def test_wrong_command_lines(self):
        for cause, line in (
            ("unknown command 'fly'", "fly"),
            ("unknown option '--fast'", "bench --fast"),
            ("the valid ones are: auto, cpu, cuda, hsa, hip", "--device tpu"),
            ("a device number must be", "--device=cuda:-1"),
            ("only cuda, hsa and hip", "--device cpu:0"),
            ("--device needs a value", "info --device"),
            ("--json takes no value", "info --json=1"),
            ("info does not take --once", "info --once"),
            ("info does not expect 'x'", "info x"),
            ("run needs a case file", "run"),
            ("run needs -o", "run x"),
            ("--tokens must be", "inspect x --tokens 0"),
            ("--rounds must be", "bench --rounds 0"),
            ("--rounds must be", "bench --rounds 100"),
            ("the valid ones are: dual, gemm, grouped, mxq, decode, moe, wide, sweep", "bench duel"),
            ("three numbers", "bench 1,2"),
            ("N must be", "bench 1,99999999999999999999,16"),
            ("K must be a multiple of 32", "bench 1,1,48,mxfp4"),
            ("unknown word 'quick'", "bench 1,1,16,quick"),
            ("needs a value", "bench 1,1,16,out"),
            ("need experts=", "bench 1,16,16,steps"),
            ("exclude each other", "bench 1+1,16,16,batch=2"),
            ("no device has memory", "bench 2000000000,2000000000,16"),
        ):
            with self.subTest(line):
                self.refused(cause, *line.split(), status=2)

    def test_output_that_cannot_be_written(self):
        with open("/dev/full", "w") as full:
            self.refused("cannot write to standard output", "info", stdout=full)

    def test_figures_agree(self):
        (suite,) = self.bench("3..17,64,128,gated,a=bf16")
        self.assertEqual([case["case"] for case in suite["cases"]], [f"{m},64,128" for m in (3, 4, 8, 16, 17)])
        times = [case["us"] for case in suite["cases"]]
        self.assertAlmostEqual(suite["geomean_us"] / math.prod(times) ** (1 / len(times)), 1)
        first = suite["cases"][0]
        self.assertAlmostEqual(first["tflop_per_s"] * first["us"] * 1e6, 2 * 2 * 3 * 64 * 128, delta=0.1)
        self.assertAlmostEqual(first["gb_per_s"] * first["us"] * 1e3, 2 * 64 * (64 + 8) + 3 * (128 + 64) * 2, delta=0.1)

    def test_every_round_is_timed_and_checked(self):
        once, thrice = (self.bench("--quick", "--rounds", n, "9,64,128")[0]["cases"][0] for n in ("1", "3"))
        self.assertEqual((once["rounds"], once["spread"]), (1, 0))
        self.assertEqual((thrice["rounds"], thrice["checked"]), (3, 3 * once["checked"]))
        self.assertGreater(thrice["spread"], 0)
        self.assertRegex(self.fp4run("bench", "--rounds", "2", "9,64,128").stdout, r"cpu_reference  spread \d+\.\d%")

    def test_every_kind_of_case_is_checked(self):
        shapes = (
            "300,272,96",
            "1+0+140,272,96",
            "9,272,96,batch=5",
            "2,48,96,experts=8,top=2",
            "40,64,96,layer,experts=5",
            "40,64,96,layer,experts=30,top=3,routing=logits,uneven,relu2,bias,layout=tiled",
            "9,64,96,layer,experts=12,top=2,routing=router,norm,addend,rows,invariant",
            "3,64,96,layer,a=f32,quantize=even",
            "9,64,96,steps,experts=12,top=2,norm,addend,rows",
            "7,48,64,a=f32,gated,rows,addend,batch=2",
        )
        for layout in ("linear", "tiled", "aiter"):
            for suite in self.bench(
                "--quick", "--all-kernels", "--layout", layout, *(f"{s},mxfp4,bias" for s in shapes)
            ):
                (case,) = suite["cases"]
                self.assertTrue(case["checked"] > 0 and case["chosen"] and case["overlapped_us"] > 0, case)

    def test_a_refused_case_does_not_end_the_run(self):
        refused, fine = self.bench("--rounds", "2", "1,16,32,layout=aiter", "1,16,32", status=1)
        self.assertIn("MXFP4", refused["cases"][0]["fault"])
        self.assertEqual((refused["geomean_us"], fine["cases"][0]["fault"]), (None, None))
        self.refused("no kernel's name holds 'absent'", "bench", "--kernel", "absent", "1,16,32")
