"""The timing method: every contender's graph takes its turn, after the same rest and one warm replay."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

ROTATED_BYTES = 200e6
REST_SECONDS = 0.012
CALLS = 16
LONGEST_GRAPH_US = 6400  # long calls get fewer, since a card under long load lowers its clock
ROUGH_OPERATIONS_PER_US = 7e8
HOPELESS = 1.15  # a set-up that starts this far behind another of the same contender is not timed again


def copies_for(bytes_per_copy: float) -> int:
    return math.ceil(ROTATED_BYTES / bytes_per_copy)


def calls_in_graph(turns: int, operations: float) -> int:
    """A whole number of rounds of the weights."""
    return turns * math.ceil(min(CALLS, LONGEST_GRAPH_US * ROUGH_OPERATIONS_PER_US / operations) / turns)


@dataclass
class Entrant:
    contender: str
    replay_us: Callable[[], float]  # replays once to warm up and once more, and gives the time of a call in that
    times: list[float] = field(default_factory=list)

    @property
    def us(self) -> float:
        return statistics.median(self.times)


def take_turns(entrants: list[Entrant], rounds: int, rest: Callable[[float], None] = time.sleep) -> None:
    """Each round starts one entrant later, so that none always has the coolest card."""
    for index in range(rounds if entrants else 0):
        first = index % len(entrants)
        for entrant in entrants[first:] + entrants[:first]:
            rest(REST_SECONDS)
            entrant.times.append(entrant.replay_us())
        if index == 1:  # two timings each, so that one hiccup drops nobody
            entrants = [each for each in entrants if min(each.times) <= HOPELESS * best_of(each.contender, entrants)]


def best_of(contender: str, entrants: list[Entrant]) -> float:
    return min(min(each.times) for each in entrants if each.contender == contender)
