"""Findings in SARIF 2.1.0, which code hosts and editors show beside the lines."""

import importlib.metadata
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from musabridge.port.findings import Finding
from musabridge.port.tree import Skipped


def _location(path: str, line: int = 1) -> dict[str, Any]:
    """Code hosts match paths below the folder in which the command ran."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (Links keep the names that the user knows.)
    if absolute.is_relative_to(Path.cwd()):
        artifact = {"uri": quote(os.fsencode(absolute.relative_to(Path.cwd()))), "uriBaseId": "SRCROOT"}
    else:
        artifact = {"uri": absolute.as_uri()}
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": max(line, 1)}}}


def log(findings: Sequence[Finding], skipped: Sequence[Skipped], verdict: str | None) -> dict[str, Any]:
    kinds = sorted({each.kind for each in findings})
    results = [
        {
            "ruleId": each.kind,
            "ruleIndex": kinds.index(each.kind),
            "level": each.severity,
            "message": {"text": f"{each.message} Remedy: {each.remedy}"},
            "locations": [_location(each.path, each.line)],
        }
        for each in findings
    ]
    notes = [
        {
            "level": "note",
            "message": {"text": f"Skipped: {each.reason}."},
            "locations": [_location(each.path)],
        }
        for each in skipped
    ]
    driver = {
        "name": "musabridge",
        "version": importlib.metadata.version("musabridge"),
        "rules": [{"id": kind} for kind in kinds],
    }
    run = {
        "tool": {"driver": driver},
        "originalUriBaseIds": {"SRCROOT": {"uri": Path.cwd().as_uri().rstrip("/") + "/"}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": results,
        "properties": {"verdict": verdict},
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
