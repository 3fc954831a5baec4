#!/usr/bin/env python3
"""Times libfp4 beside its peers, or beside another build of itself, on one NVIDIA GPU, and checks every output.

Needs PyTorch with CUDA; the peers need Triton, humming-kernels and vLLM. Writes peers.json as results come, then
peers.md and peers.svg. The exit status is 1 if any contender failed or gave a wrong result.
"""

import argparse
import sys
import time
from pathlib import Path

from cases import SUITES, Case, cases_of
from report import markdown, time_text, write_report
from results import PEERS, Run, best_us, load_run


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}")
    return Path(text).absolute()


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--suites", nargs="+", default=list(SUITES), metavar="CASE", help=f"{' '.join(SUITES)}, or M,N,K and words")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; with no names, none")
    add("--library", type=Path, default=Path("build/libfp4.so"), help="default: %(default)s")
    add("--baseline", type=existing, metavar="LIBRARY", help="another build's libfp4.so, to time as well")
    add("--uneven", action="store_true", help="half of an MoE layer's choices fall on a tenth of its experts")
    add("--steps", action="store_true", help="run an MoE layer as route, two products and sum, not by fp4_layer")
    add("--rounds", type=int, default=5, help="timings to take the median of; default: %(default)s")
    add("--no-overlap", action="store_true", help="leave out libfp4 with FP4_CONSTANT_WEIGHTS")
    add("--marlin", nargs="+", type=existing, metavar="LIBRARY", help="default: the installed vLLM's")
    add("--triton-kernels", type=existing, metavar="FOLDER", help="OpenAI's package; default: the installed vLLM's")
    add("--out", type=Path, default=Path("build/peers"), help="default: %(default)s")
    add("--redraw", type=Path, metavar="JSON", help="only write the table and chart of an earlier run")
    arguments = parser.parse_args()
    arguments.peers = list(dict.fromkeys(arguments.peers))
    if arguments.rounds < 1:
        parser.error("--rounds starts at 1")
    try:
        cases = cases_of(arguments.suites)
    except ValueError as error:
        parser.error(str(error))
    if not arguments.redraw and not arguments.library.is_file():
        parser.error(f"there is no {arguments.library}; run ninja, or give --library")
    return arguments, cases


def measure(cases: list[Case], arguments: argparse.Namespace) -> Run:
    started = time.monotonic()
    from contest import Contest  # only measuring needs PyTorch

    def note(text: str) -> None:
        print(f"{time.monotonic() - started:5.1f} s {text}", file=sys.stderr)

    contest = Contest(cases, arguments)
    run = Run(contest.about | ({"routing": "uneven"} if arguments.uneven else {}))
    note("ready")
    if arguments.peers:
        run.peak_rate = contest.peak_rate()
    for case in cases:
        run.results += contest.measure(case)
        run.save(arguments.out / "peers.json")
        contenders = run.by_case()[case.suite, case.text]
        note(" ".join([case.text, *(f"{name}={time_text(best_us(each))}" for name, each in contenders.items())]))
    return run


def main() -> int:
    arguments, cases = parse_arguments()
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        run = load_run(arguments.redraw) if arguments.redraw else measure(cases, arguments)
        write_report(run, arguments.out)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"peers: {error}")
    print(markdown(run), end="")
    for failure in run.failures():
        print(f"peers: {failure.contender} failed on {failure.case}", file=sys.stderr)
    return int(bool(run.failures()))


if __name__ == "__main__":
    sys.exit(main())
