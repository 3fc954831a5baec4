"""Runs the peers in worker processes: all of them compile at once, and then each is timed while the others idle.

A peer that fails, even by breaking its CUDA context, loses only the cases of its own process.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import torch
from cases import Case
from contenders import CANDIDATES
from method import Burst, Candidate
from results import Result

SHARE_OF_CORES = {"Humming": 0.65, "Triton": 0.25}  # the others compile little, and get one process each
GRACE_SECONDS = 15  # for the compilation in progress at the deadline, and for any one measurement
READY, FINISHED = "ready", "finished"


def failure(contender: str, case: Case, variant: str, error: Exception) -> Result:
    return Result(case.suite_name, case.shape, contender, variant, None, f"{type(error).__name__}: {error}"[:400])


def capture_all(contender: str, cases: list[Case], deadline: float, pipe: Connection) -> list[tuple[Case, Burst]]:
    """Goes round the cases, so that each has its first candidate before any has its second."""
    pending: list[tuple[Case, Iterator[Candidate]]] = [(case, CANDIDATES[contender](case)) for case in cases]
    bursts = []
    while pending and time.monotonic() < deadline:
        case, candidates = pending.pop(0)
        variant = "set-up"
        try:
            candidate = next(candidates, None)
            if candidate is None:
                continue
            variant = candidate.variant
            pending.append((case, candidates))
            bursts.append((case, Burst(candidate)))
        except Exception as error:
            pipe.send(failure(contender, case, variant, error))
    for case, _ in pending:
        pipe.send(failure(contender, case, "any others", TimeoutError("no time was left to compile them")))
    torch.cuda.synchronize()
    return bursts


def work(contender: str, cases: list[Case], deadline: float, pipe: Connection) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    bursts = capture_all(contender, cases, deadline, pipe)
    pipe.send(READY)
    pipe.recv()
    for case, burst in bursts:
        try:
            pipe.send(Result(case.suite_name, case.shape, contender, burst.candidate.variant, *burst.measure()))
        except Exception as error:
            pipe.send(failure(contender, case, burst.candidate.variant, error))
    pipe.send(FINISHED)
    pipe.recv()  # tearing a context down would disturb the next worker's timing


@dataclass
class Worker:
    contender: str
    cases: list[Case]
    process: BaseProcess
    pipe: Connection

    def relay(self, until: str, patience: Callable[[], float], record: Callable[[Result], None]) -> bool:
        """Records what the worker sends, up to the word `until`. One that dies or stalls is ended."""
        try:
            while self.pipe.poll(max(patience(), 0)):
                message = self.pipe.recv()
                if message == until:
                    return True
                record(message)
            cause: Exception = TimeoutError("the worker did not answer")
        except (EOFError, OSError):
            cause = RuntimeError("the worker died")
        self.stop()
        for case in self.cases:
            record(failure(self.contender, case, "any others", cause))
        return False

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def start_worker(contender: str, cases: list[Case], deadline: float) -> Worker:
    context = multiprocessing.get_context("fork")  # PyTorch is imported once; this process never opens the GPU
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(contender, cases, deadline, theirs), daemon=True)
    process.start()
    theirs.close()
    return Worker(contender, cases, process, ours)


def run_peers(plan: dict[str, list[Case]], compile_seconds: float, record: Callable[[Result], None]) -> None:
    deadline = time.monotonic() + compile_seconds
    cores = min(len(os.sched_getaffinity(0)), 16)
    workers = []
    for contender, cases in plan.items():
        count = min(len(cases), max(1, round(cores * SHARE_OF_CORES.get(contender, 0))))
        workers += [start_worker(contender, cases[index::count], deadline) for index in range(count)]
    ready = [each for each in workers if each.relay(READY, lambda: deadline + GRACE_SECONDS - time.monotonic(), record)]
    for worker in ready:
        worker.pipe.send("start")
        worker.relay(FINISHED, lambda: GRACE_SECONDS, record)
    for worker in ready:
        worker.stop()
