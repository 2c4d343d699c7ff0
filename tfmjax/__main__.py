"""`python -m tfmjax`, the same as the `tfmjax` command."""

from tfmjax.cli.command import main

main()
