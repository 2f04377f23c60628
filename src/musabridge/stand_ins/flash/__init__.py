"""The attention behind the stand-in for `flash_attn`.

`operators.py` chooses who computes a call. `groups.py` turns packed sequences and caches into dense batches,
and `tiles.py` attends to those. This package stays imported when the stand-in is withdrawn, because its
operators can be defined only once.
"""
