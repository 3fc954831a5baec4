"""A run's measurements, and their file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cases import Case

OURS = "libfp4"
PEERS = ["cuBLAS", "Humming", "Triton"]
# The arithmetic floor is cuBLAS's rate on this bf16 product.
PEAK_CASE = Case("decode", "8192,8192,8192")


@dataclass
class Result:
    suite: str
    shape: str
    contender: str  # libfp4, a peer, or "read" for the read floor
    variant: str  # the kernel or configuration
    us: float | None
    fault: str | None = None  # a result with a fault does not count
    overlapped_us: float | None = None


@dataclass
class Run:
    about: dict[str, str]  # the card, the driver and each package's version
    results: list[Result] = field(default_factory=list)

    def cases(self) -> list[Case]:
        return [Case(result.suite, result.shape) for result in self.results if result.contender == OURS]

    def best(self, case: Case, contender: str) -> Result | None:
        key = case.suite_name, case.shape, contender
        sound = [each for each in self.results if (each.suite, each.shape, each.contender) == key and not each.fault]
        return min(sound, key=lambda each: each.us or 0, default=None)

    def best_us(self, case: Case, contender: str) -> float | None:
        result = self.best(case, contender)
        return result.us if result else None

    def save(self, path: Path) -> None:
        write_whole(path, json.dumps(asdict(self), indent=1) + "\n")


def load_run(path: Path) -> Run:
    stored = json.loads(path.read_text())
    return Run(stored["about"], [Result(**result) for result in stored["results"]])


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)
