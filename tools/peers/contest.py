"""Times all contenders on one case, in this process, and checks what each one's timed graph wrote."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
from cases import Case, parse_case
from method import Entrant, calls_in_graph, take_turns
from operands import Candidate, Problem, find_fault
from ours import CONSTANT_WEIGHTS, Build, our_candidate
from results import BASELINE, OURS, OVERLAPPED, READ, Result
from workers import module_of, start_workers

PEAK_CASE = parse_case("", "8192,8192,8192,a=bf16")  # cuBLAS's rate on it gives the arithmetic floor


class Graph:
    """Calls that rotate over all the weights. Making one compiles whatever is still missing."""

    def __init__(self, problem: Problem, candidate: Candidate) -> None:
        self.candidate = candidate
        turns = [(copy, route) for copy in range(candidate.copies) for route in problem.routes]
        self.calls = calls_in_graph(len(turns), problem.case.operations)
        candidate.call(*turns[0])
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            for index in range(self.calls):
                candidate.call(*turns[index % len(turns)])
        finally:
            self.graph.capture_end()

    def poison(self) -> None:
        output = self.candidate.output
        output.fill_(float("nan") if output.is_floating_point() else -1)

    def fault(self) -> str | None:
        return find_fault(self.candidate.output, self.candidate.expected(), self.candidate.slack)

    def replay_us(self) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self.graph.replay()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / self.calls


class Contest:
    def __init__(self, cases: list[Case], arguments: Namespace) -> None:
        self.arguments = arguments
        self.peers = [*arguments.peers, READ] if arguments.peers else []
        workers = start_workers(self.peers, cases, arguments)
        torch.set_grad_enabled(False)
        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch finds no NVIDIA GPU")
        torch.cuda.set_stream(torch.cuda.Stream())
        paths = {OURS: arguments.library, BASELINE: arguments.baseline}
        self.builds = {name: Build(path, "cuda", arguments.steps) for name, path in paths.items() if path}
        self.about = {"card": torch.cuda.get_device_name(), "torch": torch.__version__}
        self.about |= {name: build.version for name, build in self.builds.items()}
        for peer in self.peers:
            try:
                if version := module_of(peer).load(arguments):
                    self.about[peer] = version
            except Exception as error:
                raise RuntimeError(f"{peer} does not load: {error}. --peers can leave it out") from error
        for worker in workers:
            worker.join()

    def line_up(self, problem: Problem) -> Iterator[tuple[str, str, Callable[[], Candidate]]]:
        for name, build in self.builds.items():
            yield name, "", functools.partial(our_candidate, problem, build)
        if not self.arguments.no_overlap:
            yield OVERLAPPED, "", functools.partial(our_candidate, problem, self.builds[OURS], CONSTANT_WEIGHTS)
        prepared = functools.cache(lambda peer: module_of(peer).prepare(problem))

        def peer_candidate(peer: str, setting: object) -> Candidate:
            return prepared(peer)(setting)

        for peer in self.peers:
            for name, setting in module_of(peer).set_ups(problem.case).items():
                yield peer, name, functools.partial(peer_candidate, peer, setting)

    def measure(self, case: Case) -> list[Result]:
        torch.cuda.empty_cache()
        problem = Problem(case, self.arguments.uneven)
        results, sound = [], []
        for contender, variant, make in self.line_up(problem):
            result = Result(case.suite, case.text, contender, variant, case.operations)
            results.append(result)
            try:
                graph = Graph(problem, make())
                graph.poison()
                graph.replay_us()
                # A wrong set-up must not crowd out a right one by being faster.
                result.variant, result.fault = variant or graph.candidate.kernels, graph.fault()
            except Exception as error:
                result.fault = f"{type(error).__name__}: {error}"[:400]
                try:
                    torch.cuda.synchronize()
                except RuntimeError:
                    raise RuntimeError(f"{contender} broke the GPU's context on {case.text}: {result.fault}") from error
            if not result.fault:
                graph.poison()
                sound.append((result, graph, Entrant(contender, graph.replay_us)))
        torch.cuda.synchronize()
        take_turns([entrant for _, _, entrant in sound], self.arguments.rounds)
        for result, graph, entrant in sound:
            result.us, result.times, result.fault = entrant.us, entrant.times, graph.fault()
        return results

    def peak_rate(self) -> float:
        """In operations a microsecond."""
        problem = Problem(PEAK_CASE, uneven=False)
        entrant = Entrant("cuBLAS", Graph(problem, module_of("cuBLAS").prepare(problem)(None)).replay_us)
        take_turns([entrant], self.arguments.rounds)
        return PEAK_CASE.operations / entrant.us
