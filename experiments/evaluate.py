"""python -m experiments.evaluate --tables=DIR --workdir=OUT --models=tfmjax,forest"""

from tfmjax.cli import command, evaluate

if __name__ == "__main__":
    command.run(evaluate.main)
