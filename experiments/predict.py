"""python -m experiments.predict --train=a.csv --target=price --test=b.csv --output=out.csv"""

import sys

from tfmjax.cli import command

if __name__ == "__main__":
    command.main(["tfmjax", "predict", *sys.argv[1:]])
