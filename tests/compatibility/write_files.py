"""Writes the files of one release: run it with that release installed, as `python write_files.py NEW_FOLDER`.

The tests never run it. What a release wrote is committed once, and is never written again.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tfmjax import TFMRegressor
from tfmjax.checkpoint import load_model, save_model, weights_hash

PRETRAINING = ["--size=tiny", "--shapes=24x8x3x2", "--steps=12", "--learning_rate=0.01", "--notime_shapes"]
LEVELS = np.arange(1, 20) / 20


def sales(rows, seed):
    """Its noise is skewed, which a barely trained model misses, so the recipe has something to correct."""
    rng = np.random.default_rng(seed)
    day = rng.integers(0, 700, rows)
    tone = rng.integers(0, 2, rows)
    things = ["lamp", "chair", "table", "shelf", "mirror", "rug", "vase", "clock"]
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=rows).round(3),
            "age": np.where(rng.random(rows) < 0.15, np.nan, rng.integers(0, 30, rows)),
            "region": rng.choice(["north", "south", "east", None], rows, p=[0.35, 0.3, 0.3, 0.05]),
            "sold": pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"),
            "note": [f"{['worn', 'mint'][t]} {' and '.join(rng.choice(things, 3))}" for t in tone],
        }
    )
    signal = 2 * frame["size"] + (frame["region"] == "north") + day / 500 + tone
    return frame.assign(target=(10 + signal + rng.exponential(size=rows) ** 2).round(3))


def command(*arguments):
    subprocess.run([sys.executable, "-m", "tfmjax", *arguments], check=True)


def write_workdir_and_checkpoint():
    command("pretrain", *PRETRAINING, "--snapshots=6", "--workdir=workdir")
    save_model("checkpoint", load_model("workdir"))
    Path("checkpoint.sha256").write_text(weights_hash("checkpoint") + "\n")
    shutil.rmtree("workdir/checkpoints/12")
    shutil.rmtree("workdir/tensorboard")  # Its files are named after the host.


def write_fit():
    train, test, rng = sales(400, 0), sales(300, 1), np.random.default_rng(2)
    model = TFMRegressor(checkpoint="checkpoint", bounds=(0, None), min_significance=0, finetune_rate=1e-3, folds=2)
    weights, groups = rng.integers(1, 4, len(train)), rng.integers(0, 60, len(train))
    model.fit(train.drop(columns="target"), train["target"], sample_weight=weights, groups=groups)
    model.save("fit")
    quantiles = model.predict_quantiles(test.drop(columns="target"), LEVELS)
    test.join(pd.DataFrame(quantiles.round(4), columns=[f"q{level:.2f}" for level in LEVELS])).to_csv(
        "forecasts.csv", index=False
    )
    print(model.fit_report_)


def write_results():
    Path("tables").mkdir()
    for seed, name in enumerate(["first", "second"], start=3):
        sales(60, seed)[["size", "age", "region", "target"]].to_csv(f"tables/{name}.csv", index=False)
    models = "--models=tiny=tfmjax:checkpoint=checkpoint:recipe=false,marginal"
    command("evaluate", "--tables=tables", "--workdir=results", "--cv_folds=2", models)
    Path("results/.lock").unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_workdir_and_checkpoint()
    write_fit()
    write_results()
    for marker in Path().rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n")  # Orbax adds the folder's absolute path.
