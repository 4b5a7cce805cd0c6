"""One module per subcommand, imported only when it runs.

Each has a docstring, whose first line is its summary, `add_arguments(parser)` and `run(args) -> int`.
"""
