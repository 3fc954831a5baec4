"""A run as a Markdown table and an SVG chart."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from results import BASELINE, OURS, OVERLAPPED, PEERS, READ, Result, Run, best_us, write_whole

FLOOR, OVER_BASELINE, OVER_PEERS = "floor", "over baseline", "over fastest peer"
TIMES = [OURS, OVERLAPPED, BASELINE, *PEERS, FLOOR]


@dataclass
class Row:
    label: str
    figures: dict[str, float | None]  # by column; none where a contender failed

    @property
    def speedup(self) -> float | None:
        return self.figures.get(OVER_PEERS)


def label_of(case: str) -> str:
    m, n, k, *_ = case.split(",")
    return f"{m.count('+') + 1}x,{n},{k}" if "+" in m else f"{m},{n},{k}"


def ratio_of(theirs: float | None, ours: float | None) -> float | None:
    return theirs / ours if theirs and ours else None


def make_row(contenders: dict[str, list[Result]], peak_rate: float | None) -> Row:
    figures = {name: best_us(results) for name, results in contenders.items()}
    ours = contenders[OURS][0]
    if peak_rate and (read := figures.get(READ)):
        figures[FLOOR] = max(read, ours.operations / peak_rate)
    if BASELINE in figures:
        figures[OVER_BASELINE] = ratio_of(figures[BASELINE], figures[OURS])
    if peers := [peer for peer in PEERS if peer in figures]:
        # A peer that failed may be the fastest, so it leaves no ratio.
        figures[OVER_PEERS] = ratio_of(min(figures[peer] or 0 for peer in peers), figures[OURS])
    return Row(ours.case if ours.suite == "other" else label_of(ours.case), figures)


def make_rows(run: Run) -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for (suite, _), contenders in run.by_case().items():
        suites.setdefault(suite, []).append(make_row(contenders, run.peak_rate))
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


def cell(column: str, figure: float | None) -> str:
    if column == OVER_BASELINE and figure:
        return f"{figure:.3f}x"
    return time_text(figure) if column in TIMES else ratio_text(figure)


def suite_lines(name: str, rows: list[Row], columns: list[str]) -> list[str]:
    lines = [table_line([name, row.label, *(cell(each, row.figures.get(each)) for each in columns)]) for row in rows]
    means = {each: cell(each, mean(row.figures.get(each) for row in rows)) for each in columns}
    cells = [text if column in TIMES else f"**{text}**" for column, text in means.items()]
    return [*lines, table_line([f"**{name}**", "geometric mean", *cells])]


def markdown(run: Run) -> str:
    suites = make_rows(run)
    present = {column for rows in suites.values() for row in rows for column in row.figures}
    columns = [column for column in (*TIMES, OVER_BASELINE, OVER_PEERS) if column in present]
    lines = ["; ".join(f"{name}: {value}" for name, value in run.about.items()) + ". Times are in µs.", ""]
    lines += [table_line(["suite", "M,N,K", *columns]), "|---|---|" + "--:|" * len(columns)]
    for name, rows in suites.items():
        lines += suite_lines(name, rows, columns)
    if run.peak_rate:
        rate = f"{run.peak_rate / 1e6:.0f} TFLOP/s"
        lines += ["", f"The floor is the slower of the arithmetic at {rate} and a read of the weights."]
    if faults := [result for result in run.results if result.fault]:
        lines += ["", "Not counted:", ""]
        lines += [
            f"- {each.contender} ({each.variant}) on {each.suite} {each.case}: {' '.join(str(each.fault).split())}"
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
    parts = [text(middle + 4, base + 10, row.label, slant)]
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
    if any(result.contender in PEERS for result in run.results):
        write_whole(folder / "peers.svg", chart(run))
