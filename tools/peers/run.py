#!/usr/bin/env python3
"""Times libfp4, cuBLAS, Humming and Triton by one method on one NVIDIA GPU, and checks every output.

Needs PyTorch with CUDA, Triton and humming-kernels. Writes peers.json as results come, then peers.md and peers.svg.
"""

import argparse
import importlib.metadata
import json
import subprocess
import sys
import time
from pathlib import Path

from cases import DEFAULT_SUITES, SUITES, Case
from report import markdown, write_report
from results import OURS, PEAK_CASE, PEERS, Result, Run, load_run


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fp4run", type=Path, default=Path("build/fp4run"), help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("build/peers"), help="default: %(default)s")
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, default=DEFAULT_SUITES, metavar="SUITE", help=" ".join(SUITES)
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--compile-seconds", type=float, default=600, help="time only what is compiled by then")
    parser.add_argument("--redraw", type=Path, metavar="JSON", help="only write the table and chart of an earlier run")
    return parser.parse_args()


def package_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "absent"


def read_ours(output: str) -> Run:
    """fp4run has printed its own reason where this fails. A mismatch still gives JSON, with the fault in it."""
    try:
        bench = json.loads(output)
    except json.JSONDecodeError:
        sys.exit("peers: fp4run bench did not finish")
    run = Run({"card": bench["device"]["name"], "driver": bench["device"]["driver"], OURS: bench["version"]})
    run.about |= {name: package_version(name) for name in ("torch", "triton", "humming-kernels")}
    for suite in bench["suites"]:
        for row in suite["cases"]:
            shape = "+".join(map(str, row["m"])) + "," + row["case"].split(",", 1)[1]
            run.results.append(
                Result(suite["suite"], shape, OURS, row["kernel"], row["us"], row["fault"], row["overlapped_us"])
            )
    return run


def add_overlapped(run: Run, second: Run) -> None:
    """These come from a run of their own, as their load would lower the clock under the headline figures."""
    for result, again in zip(run.results, second.results, strict=False):
        result.overlapped_us = again.overlapped_us
        result.fault = result.fault or again.fault


def plan_peers(cases: list[Case], peers: list[str]) -> dict[str, list[Case]]:
    plan = {"cuBLAS": [*cases, PEAK_CASE] if "cuBLAS" in peers else [PEAK_CASE], "read": cases}
    if "Humming" in peers:
        plan["Humming"] = cases
    if "Triton" in peers:
        plan["Triton"] = [case for case in cases if case.suite.block == 32 and not case.suite.moe_layer]
    return plan


def measure(arguments: argparse.Namespace) -> Run:
    started = time.monotonic()
    if not arguments.fp4run.is_file():
        sys.exit(f"peers: there is no {arguments.fp4run}; run ninja, or pass --fp4run")
    command = [arguments.fp4run.resolve(), "bench", *dict.fromkeys(arguments.suites), "--json", "--device", "cuda"]
    with subprocess.Popen([*command, "--no-overlap"], stdout=subprocess.PIPE, text=True) as bench:
        try:
            from workers import run_peers  # PyTorch loads while libfp4 has the GPU
        except ImportError as error:
            bench.kill()
            sys.exit(f"peers: {error}; install torch, triton and humming-kernels")
        run = read_ours(bench.communicate()[0])

    def record(result: Result) -> None:
        outcome = result.fault or f"{result.us:.2f} us"
        seconds = time.monotonic() - started
        print(
            f"{seconds:5.1f} s {result.contender} {result.suite} {result.shape} ({result.variant}): {outcome}",
            file=sys.stderr,
        )
        run.results.append(result)
        run.save(arguments.out / "peers.json")

    run.save(arguments.out / "peers.json")
    run_peers(plan_peers(run.cases(), arguments.peers), arguments.compile_seconds, record)
    add_overlapped(run, read_ours(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout))
    run.save(arguments.out / "peers.json")
    return run


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    try:
        run = load_run(arguments.redraw) if arguments.redraw else measure(arguments)
    except (OSError, json.JSONDecodeError) as error:
        sys.exit(f"peers: {error}")
    write_report(run, arguments.out)
    print(markdown(run), end="")
    return int(any(result.fault for result in run.results if result.contender == OURS))


if __name__ == "__main__":
    sys.exit(main())
