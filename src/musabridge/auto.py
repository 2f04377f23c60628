"""`import musabridge.auto` is `musabridge.activate()` in one line."""

from musabridge import activate

activate()
