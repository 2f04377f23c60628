"""What the report says about the machine."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from typing import Any

# Only these, since a report is meant to be published.
_SETTINGS = ("MUSABRIDGE_", "MUSA_", "TORCH_MUSA_", "PYTORCH_MUSA_", "PYTORCH_MCC", "CUDA_VISIBLE_DEVICES")
_DOCTOR_SECONDS = 300


def facts() -> dict[str, Any]:
    return {
        "musabridge": importlib.metadata.version("musabridge"),
        "platform": platform.platform(),
        "variables": {
            name: value for name, value in sorted(os.environ.items()) if name.startswith(_SETTINGS)
        },
    }


def doctor(emulate: str | None, as_json: bool) -> Any:
    """`musabridge doctor`'s report. It imports torch, which may crash, so it has its own process."""
    options = [*(["--emulate", emulate] if emulate else []), *(["--json"] if as_json else [])]
    words = [sys.executable, "-m", "musabridge", "doctor", *options]
    try:
        done = subprocess.run(words, stdout=subprocess.PIPE, text=True, timeout=_DOCTOR_SECONDS)
        return json.loads(done.stdout) if as_json else done.stdout.strip()
    except (subprocess.TimeoutExpired, json.JSONDecodeError):
        return None if as_json else "`musabridge doctor` did not finish."
