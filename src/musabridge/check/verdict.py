"""Sums findings up as what a person has to do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from musabridge.port.findings import Finding

RUNS, RUNS_SLOWLY, NEEDS_CHANGES = "runs", "runs slowly", "needs changes"
_HEADINGS = {
    RUNS: "runs.",
    RUNS_SLOWLY: "runs slowly, where it reaches these:",
    NEEDS_CHANGES: "needs these changes:",
}
_SHOWN = 10


@dataclass(frozen=True)
class Reason:
    """One cause, with the first place that has it."""

    path: str
    line: int
    count: int
    message: str
    remedy: str


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reasons: list[Reason]
    other_warnings: int

    def lines(self) -> Iterator[str]:
        yield f"Verdict: {_HEADINGS[self.outcome]}"
        for number, each in enumerate(self.reasons[:_SHOWN], 1):
            more = f" and {each.count - 1} more" if each.count > 1 else ""
            yield f"  {number}. {each.message} ({each.path}:{each.line}{more})\n     {each.remedy}"
        if len(self.reasons) > _SHOWN:
            yield f"  And {len(self.reasons) - _SHOWN} more, which are listed above."
        if self.other_warnings and self.outcome != NEEDS_CHANGES:
            yield "The warnings name parts that may still fail or differ. Check whether you use them."


def verdict(findings: Sequence[Finding]) -> Verdict:
    errors = [each for each in findings if each.severity == "error"]
    warnings = [each for each in findings if each.severity == "warning"]
    slow = [each for each in warnings if each.kind == "slow"]
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for each in errors or slow:
        groups[each.message, each.remedy].append(each)
    reasons = [Reason(found[0].path, found[0].line, len(found), *cause) for cause, found in groups.items()]
    outcome = NEEDS_CHANGES if errors else RUNS_SLOWLY if slow else RUNS
    return Verdict(outcome, sorted(reasons, key=lambda each: -each.count), len(warnings) - len(slow))
