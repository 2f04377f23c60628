"""Reads a Python project, running none of it, and finds what will not carry over to MUSA.

Each kind of file has a reader. It asks `rules.py` about what it meets, and notes what guards each problem.
`project.py` then decides how much each matters, from what the project's entry points are sure to reach.
"""
