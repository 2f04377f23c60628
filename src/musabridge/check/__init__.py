"""Reads a Python project, running none of it, and finds what will not carry over to MUSA.

A reader for each kind of file asks `rules.py` about what it meets, and notes each problem with what guards it.
`project.py` then decides how much each matters, from what the project's entry points are sure to reach.
"""
