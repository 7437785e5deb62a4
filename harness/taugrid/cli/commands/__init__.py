"""One module per command, with `add_arguments(parser)` and `execute(arguments) -> exit status`.

A module's docstring is the description in the command's `--help`. Slow imports are inside functions, so
that `--help` and argument errors are fast.
"""
