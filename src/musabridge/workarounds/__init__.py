"""One module per defect of a provider: the versions affected, the fix, and when to delete it."""

from musabridge.patching import patches_in
from musabridge.workarounds import isfinite

PATCHES = patches_in(isfinite)
