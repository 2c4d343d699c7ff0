"""python -m experiments.predict --train=a.csv --target=price --test=b.csv --output=out.csv"""

from tfmjax.cli import command, predict

if __name__ == "__main__":
    command.run(predict.main)
