"""Libraries that remember an answer from before activation."""

import sys

from musabridge.patching import Journal, patch

_TRANSFORMERS = "transformers.utils.import_utils"


def _forget_answers() -> None:
    for value in vars(sys.modules[_TRANSFORMERS]).values():
        if hasattr(type(value), "cache_clear"):
            value.cache_clear()


@patch("transformers", after=_TRANSFORMERS)
def _transformers(journal: Journal) -> None:
    _forget_answers()
    journal.on_undo(_forget_answers)
