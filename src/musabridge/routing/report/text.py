"""The report as the user reads it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from musabridge.routing.report.job import Cost, Process, Site

_SHOWN_LINES = 20
_Key = TypeVar("_Key", bound=Hashable)


def render(processes: Sequence[Process]) -> str:
    who = f"process {processes[0].pid}" if len(processes) == 1 else f"{len(processes)} processes"
    by_site = _ranked(processes, lambda site: site)
    if not by_site:
        return f"musabridge: {who}: no operator fell back to the host\n"
    total = sum(cost.seconds for _, cost in by_site)
    has_ranks = len(processes) > 1 and any(each.rank is not None for each in processes)
    rows = [["time", "share", "calls", *["ranks"] * has_ranks, "operator", "line"]]
    for site, cost in by_site[:_SHOWN_LINES]:
        figures = [_duration(cost.seconds), f"{cost.seconds / (total or 1):.0%}", str(cost.calls)]
        ranks = {each.rank for each in processes if site in each.costs and each.rank is not None}
        rows.append([*figures, *[_runs(sorted(ranks))] * has_ranks, site.operator, _where(site)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"musabridge: {who}: fallbacks took {_duration(total)}, the costliest first:"]
    for row in rows:
        cells = [cell.rjust(widths[at]) if at < 3 else cell.ljust(widths[at]) for at, cell in enumerate(row)]
        lines.append(f"  {'  '.join(cells)}".rstrip())
    if rest := by_site[_SHOWN_LINES:]:
        lines.append(f"  and {len(rest)} more, which took {_duration(sum(cost.seconds for _, cost in rest))}")
    lines.append(f"musabridge: {who}: these operators fell back to the host:")
    lines += [f"{cost.calls:>10}  {name}" for name, cost in _ranked(processes, lambda site: site.operator)]
    return "\n".join([*lines, ""])


def _ranked(processes: Sequence[Process], key: Callable[[Site], _Key]) -> list[tuple[_Key, Cost]]:
    sums: dict[_Key, Cost] = defaultdict(Cost)
    for process in processes:
        for site, cost in process.costs.items():
            sums[key(site)].calls += cost.calls
            sums[key(site)].seconds += cost.seconds
    return sorted(sums.items(), key=lambda item: -item[1].seconds)


def _where(site: Site) -> str:
    backward = "" if site.backward == "?" else f" from {site.backward}"
    return (site.line or "unknown") + (f", backward{backward}" if site.backward else "")


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.1f} ms"


def _runs(ranks: Sequence[int]) -> str:
    """As in 0-3,6."""
    starts = [rank for rank in ranks if rank - 1 not in ranks]
    ends = [rank for rank in ranks if rank + 1 not in ranks]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True)) or "-"
