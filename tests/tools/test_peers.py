"""The parts of the peer benchmark that need no GPU. Those that need PyTorch are skipped without it."""

import collections
import functools
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

PEERS = Path(__file__).parents[2] / "tools/peers"
sys.path.insert(0, str(PEERS))

from cases import SUITES, cases_of  # noqa: E402
from method import REST_SECONDS, Entrant, calls_in_graph, take_turns  # noqa: E402
from results import Result, Run  # noqa: E402
from routing import choices_by_turn  # noqa: E402


def run_tool(*arguments):
    return subprocess.run([sys.executable, "-B", PEERS / "run.py", *arguments], capture_output=True, text=True)


def report(*results):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Run({"card": "some card"}, list(results), peak_rate=1e9).save(folder / "run.json")
        status = run_tool("--redraw", folder / "run.json", "--out", folder).returncode
        chart = [text for path in folder.glob("*.svg") for text in ElementTree.parse(path).getroot().itertext()]
        return status, (folder / "peers.md").read_text(), chart


def gemm(contender, us, fault=None, case="128,4096,7168"):
    return Result("gemm", case, contender, "some", 7e9, us, fault)


class Cases(unittest.TestCase):
    def test_suites(self):
        counts = collections.Counter(case.suite for case in cases_of(list(SUITES)))
        self.assertEqual(counts, {"moe": 12, "dense": 16, "decode": 8, "dual": 4, "gemm": 4, "grouped": 4, "mxq": 6})

    def test_words_follow_shapes_and_suites(self):
        groups, layer, decode, *_ = cases_of(["3+5,64,128", "7,32,64,mxfp4,layer,experts=8,top=2", "decode,mxfp4"])
        self.assertEqual((groups.rows, groups.n, groups.k, groups.operations), ((3, 5), 64, 128, 2 * 8 * 64 * 128))
        self.assertEqual((layer.block, layer.gated, layer.operations), (32, True, 2 * 14 * 3 * 32 * 64))
        self.assertEqual((decode.suite, decode.block, decode.activations), ("decode,mxfp4", 32, "bf16"))

    def test_bad_requests_name_their_cause(self):
        for arguments, cause in [
            (["--suites", "dens"], "neither a suite"),
            (["--suites", "1,64,100"], "multiples of 16"),
            (["--suites", "0,64,64"], "start at 1"),
            (["--suites", "1,64,64,layer"], "experts="),
            (["--suites", "1,64,64,experts=4"], "need the word layer"),
            (["--baseline", "absent.so"], "there is no absent.so"),
            (["--library", "absent.so"], "there is no absent.so"),
        ]:
            done = run_tool(*arguments)
            self.assertEqual(done.returncode, 2)
            self.assertIn(cause, done.stderr)


class Routing(unittest.TestCase):
    def test_uneven_puts_half_on_a_tenth(self):
        for top_k, experts in (8, 128), (1, 40), (5, 256):
            (choices,) = choices_by_turn(2000, top_k, experts, uneven=True)
            busiest = collections.Counter(choices).most_common(-(-experts // 10))
            self.assertEqual(sum(count for _, count in busiest), 1000 * top_k)

    def test_a_token_chooses_an_expert_once_and_turns_share_none(self):
        for uneven in False, True:
            for tokens, top_k, experts in (1, 8, 128), (8, 8, 128), (50, 4, 4), (3, 1, 1), (9, 8, 32):
                turns = choices_by_turn(tokens, top_k, experts, uneven)
                for choices in turns:
                    sizes = [len(set(choices[first : first + top_k])) for first in range(0, len(choices), top_k)]
                    self.assertEqual(sizes, [top_k] * tokens)
                used = [expert for choices in turns for expert in set(choices)]
                self.assertEqual(len(used), len(set(used) & set(range(experts))))
        self.assertEqual(len(choices_by_turn(1, 8, 128, False)), 16)


class Method(unittest.TestCase):
    def test_every_timing_follows_the_same_rest(self):
        events = []

        def replay(name):
            events.append(name)
            return 1.0

        entrants = [Entrant(name, functools.partial(replay, name)) for name in "abc"]
        take_turns(entrants, 3, events.append)
        self.assertEqual(events[0::2], [REST_SECONDS] * 9)
        self.assertEqual("".join(events[1::2]), "abcbcacab")

    def test_only_a_contenders_own_slow_set_ups_drop_out(self):
        timings = [("a", [9, 1, 3, 2, 4]), ("a", [5, 5]), ("b", [50, 50, 50, 60, 70])]
        entrants = [Entrant(name, iter(times).__next__) for name, times in timings]
        take_turns(entrants, 5, lambda seconds: None)
        self.assertEqual([(each.us, len(each.times)) for each in entrants], [(3, 5), (5, 2), (50, 5)])

    def test_a_graph_goes_round_all_the_weights(self):
        self.assertEqual([calls_in_graph(5, 1e9), calls_in_graph(255, 1e6), calls_in_graph(2, 1e13)], [20, 255, 2])


class Report(unittest.TestCase):
    def test_fastest_sound_peer_counts(self):
        peers = [gemm("cuBLAS", 40), gemm("Humming", 30), gemm("Humming", 1, "wrong"), gemm("read", 2)]
        status, table, chart = report(gemm("libfp4", 20), *peers)
        self.assertEqual(status, 0)
        self.assertIn("| gemm | 128,4096,7168 | 20.0 | 40.0 | 30.0 | 7.00 | 1.50x |", table)
        self.assertIn("- Humming (some) on gemm 128,4096,7168: wrong", table)
        self.assertIn("gemm 1.50x", chart)

    def test_a_failed_peer_fails_the_run_and_leaves_no_ratio(self):
        status, table, _ = report(
            gemm("libfp4", 20), gemm("cuBLAS", 40), gemm("OpenAI", None, "no"), gemm("OpenAI", 30)
        )
        self.assertEqual(status, 1)
        self.assertIn("| gemm | 128,4096,7168 | 20.0 | 40.0 | - | - |", table)

    def test_our_wrong_result_has_no_figure(self):
        status, table, _ = report(gemm("libfp4", 1, "wrong"), gemm("cuBLAS", 40))
        self.assertEqual(status, 1)
        self.assertIn("| gemm | 128,4096,7168 | - | 40.0 | - |", table)

    def test_a_baseline_gives_ratios_by_case_and_suite(self):
        second = [gemm(name, us, case="3+5,64,64") for name, us in (("libfp4", 10), ("baseline", 10))]
        status, table, chart = report(gemm("libfp4", 100), gemm("baseline", 121), *second)
        self.assertEqual((status, chart), (0, []))
        self.assertIn(
            "| gemm | 128,4096,7168 | 100.0 | 121.0 | 1.210x |\n| gemm | 2x,64,64 | 10.0 | 10.0 | 1.000x |", table
        )
        self.assertIn("| **gemm** | geometric mean | 31.6 | 34.8 | **1.100x** |", table)


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is absent")
class OnTheCpu(unittest.TestCase):
    def test_our_calls_give_the_reference_and_faults_are_found(self):
        from operands import Problem, find_fault
        from ours import Build, our_candidate

        library = Path(os.environ.get("FP4_BUILD", "build"), "libfp4.so")
        builds = [Build(library, "cpu", in_steps) for in_steps in (False, True)]
        shapes = ["9,64,128", "2+5,64,128,gated", "9,64,128,quantize=even", "9,64,128,a=bf16,mxfp4,gated"]
        layers = ["2,32,64,layer,experts=16,top=2", "30,32,64,mxfp4,layer,experts=8,top=3"]
        for case, build in itertools.product(cases_of(shapes + layers), builds):
            with self.subTest(case.text, in_steps=build.in_steps):
                problem = Problem(case, uneven=case.top_k == 3, device="cpu", rotate=False)
                candidate = our_candidate(problem, build)
                candidate.call(0, problem.routes[-1])
                self.assertIsNone(find_fault(candidate.output, candidate.expected()))
                self.assertIn("off by", find_fault(candidate.output * 1.03, candidate.expected()))
                candidate.output[-1, -1] = float("nan")
                self.assertIn("1 of", find_fault(candidate.output, candidate.expected()))
