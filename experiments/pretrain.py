"""python -m experiments.pretrain --flagfile=experiments/flags/quick.flags --workdir=DIR"""

import sys

from tfmjax.cli.pretrain import main

if __name__ == "__main__":
    main(sys.argv)
