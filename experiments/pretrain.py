"""python -m experiments.pretrain --flagfile=experiments/flags/quick.flags --workdir=DIR"""

from tfmjax.cli import command, pretrain

if __name__ == "__main__":
    command.run(pretrain.main)
