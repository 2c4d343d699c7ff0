"""python -m experiments.board --workdir=OUT"""

from tfmjax.cli import board, command

if __name__ == "__main__":
    command.run(board.main)
