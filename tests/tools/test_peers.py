"""The parts of the peer benchmark that need no GPU: reading fp4run's output, the table and the chart."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

PEERS = Path(__file__).parents[2] / "tools/peers"
sys.path.insert(0, str(PEERS))

from results import PEAK_CASE, Result, Run  # noqa: E402
from run import read_ours  # noqa: E402


def report(card, results):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Run({"card": card}, results).save(folder / "run.json")
        command = [sys.executable, "-B", f"{PEERS}/run.py", "--redraw", f"{folder}/run.json", "--out", name]
        status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
        return status, (folder / "peers.md").read_text(), ElementTree.parse(folder / "peers.svg")


def gemm(contender, us, fault=None):
    return Result("gemm", "128,4096,7168", contender, "some", us, fault)


class PeersReport(unittest.TestCase):
    def test_groups_keep_their_rows(self):
        fp4run = os.environ["FP4_BUILD"] + "/fp4run"
        command = [fp4run, "bench", "3+5,64,128", "--quick", "--json", "--device", "cpu"]
        (case,) = read_ours(subprocess.check_output(command, text=True)).cases()
        self.assertEqual((case.rows, case.n, case.k, case.label), ([3, 5], 64, 128, "2x,64,128"))

    def test_fastest_sound_peer_counts(self):
        peak = Result(PEAK_CASE.suite_name, PEAK_CASE.shape, "cuBLAS", "some", 1024)
        peers = [gemm("cuBLAS", 40), gemm("Humming", 30), gemm("Humming", 1, "wrong"), gemm("read", 2), peak]
        status, table, chart = report("another card", [gemm("libfp4", 20), *peers])
        self.assertEqual(status, 0)
        self.assertIn("| gemm | 128,4096,7168 | 20.0 | - | 40.0 | 30.0 | - | - | 7.00 | 1.50x |", table)
        self.assertIn("- Humming (some) on gemm 128,4096,7168: wrong", table)
        self.assertIn("gemm 1.50x", list(chart.getroot().itertext()))

    def test_recorded_peer_counts_on_its_own_card(self):
        _, table, _ = report("NVIDIA H100 80GB HBM3", [gemm("libfp4", 41.8), gemm("Humming", 30)])
        self.assertIn("| 20.9 Humming | - | 0.50x |", table)

    def test_our_wrong_result_has_no_figure(self):
        status, table, _ = report("another card", [gemm("libfp4", 1, "wrong"), gemm("cuBLAS", 40)])
        self.assertEqual(status, 1)
        self.assertIn("| gemm | 128,4096,7168 | - | - | 40.0 | - | - | - | - | - |", table)
