"""Run the audit. `python -m experiments.audit --help` lists the flags."""

from experiments.audit import run
from tfmjax.cli import command

command.run(run.main)
