"""One module per project that needs more than a plain install.

It has the project's name, in lower case and with underscores, and defines `RECIPE`.
"""
