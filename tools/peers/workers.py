"""Compiles the peers' kernels in parallel, into their caches on disk. Nothing is timed here."""

import contextlib
import importlib
import multiprocessing
import os
from argparse import Namespace
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

import torch
from cases import Case
from operands import Problem

COMPILED = ["OpenAI", "Humming", "Triton", "read"]  # the slowest first
MOST_WORKERS = 16
BYTES_PER_WORKER = 6e9  # of the GPU's memory, for the largest suite


def module_of(peer: str) -> ModuleType:
    return importlib.import_module(f"peer_{peer.lower()}")


def compile_one(peer: str, case: Case, setting: Any, uneven: bool) -> None:
    problem = Problem(case, uneven, rotate=False)
    make = module_of(peer).prepare(problem)
    torch.cuda.empty_cache()
    make(setting).call(0, problem.routes[0])


def work(index: int, tasks: list[tuple[str, Case, Any]], taken: Any, arguments: Namespace) -> None:
    """A failure is left for the timing process to meet again, and report."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    loaded = set()
    with contextlib.suppress(Exception):
        while index * BYTES_PER_WORKER < torch.cuda.get_device_properties("cuda").total_memory:
            with taken.get_lock():
                number, taken.value = taken.value, taken.value + 1
            if number >= len(tasks):
                return
            peer, case, setting = tasks[number]
            with contextlib.suppress(Exception):
                if peer not in loaded:
                    module_of(peer).load(arguments)
                    loaded.add(peer)
                compile_one(peer, case, setting, arguments.uneven)
            torch.cuda.synchronize()  # a worker whose context is broken takes no more
            torch.cuda.empty_cache()


def start_workers(peers: list[str], cases: list[Case], arguments: Namespace) -> list[BaseProcess]:
    """They are forked, so that PyTorch is imported once: this process must not have opened the GPU yet."""
    tasks = [
        (peer, case, setting)
        for peer in COMPILED
        if peer in peers
        for case in cases
        for setting in module_of(peer).set_ups(case).values()
    ]
    context = multiprocessing.get_context("fork")
    taken, count = context.Value("i", 0), min(len(tasks), len(os.sched_getaffinity(0)), MOST_WORKERS)
    workers: list[BaseProcess] = [
        context.Process(target=work, args=(index, tasks, taken, arguments), daemon=True) for index in range(count)
    ]
    for worker in workers:
        worker.start()
    return workers
