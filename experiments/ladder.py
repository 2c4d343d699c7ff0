"""python -m experiments.ladder --tables=DIR --workdir=OUT --candidate=tfmjax:checkpoint=RUN --incumbent=tfmjax"""

from tfmjax.cli import command, ladder

if __name__ == "__main__":
    command.run(ladder.main)
