"""torchada's names and variables, on the public API. `site` holds the package that takes its place."""
