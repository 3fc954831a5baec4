"""A run's measurements, and their file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "libfp4"
OVERLAPPED = "overlapped"  # libfp4 with FP4_CONSTANT_WEIGHTS
BASELINE = "baseline"  # another build of libfp4
PEERS = ["cuBLAS", "Humming", "Marlin", "OpenAI", "Triton"]
READ = "read"


@dataclass
class Result:
    suite: str
    case: str
    contender: str
    variant: str  # the kernels, or a peer's set-up
    operations: float
    us: float | None = None  # the median of `times`
    fault: str | None = None  # a result with a fault does not count
    times: list[float] = field(default_factory=list)


def has_failed(results: list[Result]) -> bool:
    """Of one contender on one case. The first set-up is its own choice; the others are only our suggestions."""
    return bool(results and results[0].fault)


def best_us(results: list[Result]) -> float | None:
    return (
        None if has_failed(results) else min((each.us for each in results if each.us and not each.fault), default=None)
    )


@dataclass
class Run:
    about: dict[str, str]  # the card, and each contender's version
    results: list[Result] = field(default_factory=list)
    peak_rate: float | None = None  # of 16-bit arithmetic, in operations a microsecond

    def by_case(self) -> dict[tuple[str, str], dict[str, list[Result]]]:
        cases: dict[tuple[str, str], dict[str, list[Result]]] = {}
        for result in self.results:
            cases.setdefault((result.suite, result.case), {}).setdefault(result.contender, []).append(result)
        return cases

    def failures(self) -> list[Result]:
        return [each[0] for contenders in self.by_case().values() for each in contenders.values() if has_failed(each)]

    def save(self, path: Path) -> None:
        write_whole(path, json.dumps(asdict(self), indent=1) + "\n")


def load_run(path: Path) -> Run:
    try:
        stored = json.loads(path.read_text())
        return Run(stored["about"], [Result(**result) for result in stored["results"]], stored["peak_rate"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a run that this release wrote: {error}") from error


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)
