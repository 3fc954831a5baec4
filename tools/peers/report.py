"""A run as a Markdown table and an SVG chart."""

import csv
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from cases import Case
from results import OURS, PEAK_CASE, PEERS, Run, write_whole


@dataclass
class Row:
    case: Case
    ours: float | None
    overlapped: float | None
    peers: dict[str, float | None]
    recorded: tuple[str, float] | None
    floor: float | None

    @property
    def fastest_peer(self) -> float | None:
        times = [*self.peers.values(), self.recorded[1] if self.recorded else None]
        return min((us for us in times if us), default=None)

    @property
    def speedup(self) -> float | None:
        return self.fastest_peer / self.ours if self.ours and self.fastest_peer else None


def recorded_peers(card: str) -> dict[tuple[str, str], tuple[str, float]]:
    lines = [line for line in Path(__file__).with_name("recorded.tsv").read_text().splitlines() if line[0] != "#"]
    rows = csv.DictReader(lines, delimiter="\t")
    return {(row["suite"], row["case"]): (row["peer"], float(row["us"])) for row in rows if row["card"] == card}


def peak_rate(run: Run) -> float | None:
    """In operations a microsecond."""
    us = run.best_us(PEAK_CASE, "cuBLAS")
    return PEAK_CASE.operations / us if us else None


def make_rows(run: Run) -> dict[str, list[Row]]:
    recorded, rate = recorded_peers(run.about["card"]), peak_rate(run)
    suites: dict[str, list[Row]] = {}
    for case in run.cases():
        ours, read = run.best(case, OURS), run.best_us(case, "read")
        row = Row(
            case,
            ours=ours.us if ours else None,
            overlapped=ours.overlapped_us if ours else None,
            peers={peer: run.best_us(case, peer) for peer in PEERS},
            recorded=recorded.get((case.suite_name, case.label)),
            floor=max(case.operations / rate, read) if rate and read else None,
        )
        suites.setdefault(case.suite_name, []).append(row)
    return suites


def mean(values: Iterable[float | None]) -> float | None:
    """The geometric mean; none where a value is missing."""
    listed = list(values)
    present = [value for value in listed if value]
    return statistics.geometric_mean(present) if len(present) == len(listed) else None


def time_text(us: float | None) -> str:
    return "-" if us is None else f"{us:.{2 if us < 10 else 1 if us < 1000 else 0}f}"


def ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


# ---- The table ----


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def suite_lines(name: str, rows: list[Row]) -> list[str]:
    lines = []
    for row in rows:
        times = [time_text(us) for us in (row.ours, row.overlapped, *row.peers.values())]
        recorded = f"{time_text(row.recorded[1])} {row.recorded[0]}" if row.recorded else "-"
        lines.append(
            table_line([name, row.case.label, *times, recorded, time_text(row.floor), ratio_text(row.speedup)])
        )
    means = [mean(row.ours for row in rows), mean(row.overlapped for row in rows)]
    means += [mean(row.peers[peer] for row in rows) for peer in PEERS]
    means += [mean(row.recorded[1] if row.recorded else None for row in rows), mean(row.floor for row in rows)]
    speedup = ratio_text(mean(row.speedup for row in rows))
    return [*lines, table_line([f"**{name}**", "geometric mean", *map(time_text, means), f"**{speedup}**"])]


def markdown(run: Run) -> str:
    heading = ["suite", "M,N,K", OURS, "overlapped", *PEERS, "recorded peer", "floor", "over fastest peer"]
    lines = ["; ".join(f"{name}: {value}" for name, value in run.about.items()) + ". Times are in µs.", ""]
    lines += [table_line(heading), "|---|---|" + "--:|" * (len(heading) - 2)]
    for name, rows in make_rows(run).items():
        lines += suite_lines(name, rows)
    if rate := peak_rate(run):
        lines += [
            "",
            f"The floor is the slower of the arithmetic at {rate / 1e6:.0f} TFLOP/s and a read of the weights.",
        ]
    if faults := [result for result in run.results if result.fault]:
        lines += ["", "Not counted:", ""]
        lines += [
            f"- {each.contender} ({each.variant}) on {each.suite} {each.shape}: {' '.join(str(each.fault).split())}"
            for each in faults
        ]
    return "\n".join(lines) + "\n"


# ---- The chart: a bar for each case, as high as its speed-up over the fastest peer ----

BAR_PITCH, BAR_WIDTH, SUITE_GAP, LEFT, TOP, PLOT_HEIGHT, BOTTOM = 24, 18, 22, 48, 76, 200, 92
WIN, LOSS, INK, GRID = "#1f6feb", "#cf5c36", "#24292f", "#d0d7de"


def text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def height_of(ratio: float, ceiling: float) -> float:
    return TOP + PLOT_HEIGHT * (1 - ratio / ceiling)


def grid_lines(width: int, ceiling: float) -> list[str]:
    parts = []
    step = 0.5 if ceiling <= 4 else float(int(ceiling / 4))
    for ratio in sorted({1.0, *(index * step for index in range(int(ceiling / step) + 1))}):
        y = height_of(ratio, ceiling)
        parts.append(f'<path d="M{LEFT - 6} {y:.1f}H{width - 12}" stroke="{INK if ratio == 1 else GRID}"/>')
        parts.append(text(LEFT - 10, y + 4, f"{ratio:g}x", 'text-anchor="end"'))
    return parts


def bar(row: Row, x: float, ceiling: float) -> list[str]:
    middle, base = x + BAR_WIDTH / 2, TOP + PLOT_HEIGHT
    slant = f'font-size="10" text-anchor="end" transform="rotate(-55 {middle + 4:.1f} {base + 10})"'
    parts = [text(middle + 4, base + 10, row.case.label, slant)]
    if row.speedup:
        y, colour = height_of(row.speedup, ceiling), WIN if row.speedup >= 1 else LOSS
        parts.append(f'<rect x="{x}" y="{y:.1f}" width="{BAR_WIDTH}" height="{base - y:.1f}" fill="{colour}"/>')
        parts.append(text(middle, y + 11, f"{row.speedup:.1f}", 'font-size="9" fill="white" text-anchor="middle"'))
    return parts


def chart(run: Run) -> str:
    suites = make_rows(run)
    ceiling = max([1.5, *(int(2 * (row.speedup or 0) + 1) / 2 for rows in suites.values() for row in rows)])
    parts, x = [], LEFT
    for name, rows in suites.items():
        title = f"{name} {ratio_text(mean(row.speedup for row in rows))}"
        parts.append(text(x + BAR_PITCH * len(rows) / 2, TOP - 12, title, 'font-weight="bold" text-anchor="middle"'))
        for row in rows:
            parts += bar(row, x, ceiling)
            x += BAR_PITCH
        x += SUITE_GAP
    width, height = max(x, 620), TOP + PLOT_HEIGHT + BOTTOM
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
            f' font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(
                12,
                22,
                f"{OURS}'s speed over the fastest peer, {run.about['card']}",
                'font-size="15" font-weight="bold"',
            ),
            text(
                12, 40, "Each bar is one shape (M,N,K), and each suite gives its geometric mean. Higher is better.", ""
            ),
            *grid_lines(width, ceiling),
            *parts,
            "</svg>\n",
        ]
    )


def write_report(run: Run, folder: Path) -> None:
    write_whole(folder / "peers.md", markdown(run))
    write_whole(folder / "peers.svg", chart(run))
