"""The whole recipe on an untrained model."""

import json
import pickle

import numpy as np
import pytest

from tfmjax.checkpoint import build_model, load_model, params_of, save_model
from tfmjax.fit import TableSettings, fit_table, load_fit, save_fit
from tfmjax.recipe import RecipeSettings

STEPS = 60
ALL_STEPS = {"held_out", "finetune", "recentre", "spread", "recalibrate"}


def draw(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4))
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.3 * random.normal(size=rows)


def draw_panel(groups, seed):
    """Ten near copies of each group's features, with a target that is all the group's own."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(groups), 10)
    x = random.normal(size=(groups, 4))[labels] + 0.01 * random.normal(size=(len(labels), 4))
    return x, random.normal(size=groups)[labels] + 0.05 * random.normal(size=len(labels)), labels


TABLE, (NEW_X, NEW_Y) = draw(100, seed=0), draw(300, seed=1)


def fit(model, table=TABLE, groups=None, **options):
    settings = RecipeSettings(**{"finetune_steps": STEPS, "views": 1} | options)
    return fit_table(*table, TableSettings(checkpoint=model), settings, groups=groups)


def coverage(quantiles, y):
    return np.mean((quantiles[:, 49] <= y) & (y <= quantiles[:, 949]))


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint


@pytest.fixture(scope="module")
def damaged(model, tmp_path_factory):
    """A model whose head shifts every forecast by several times its spread."""
    model, folder = load_model(model), tmp_path_factory.mktemp("damaged")
    params = params_of(model)
    last = params["head"]["out"]["down"]
    last["bias"] = last["bias"].at[0].add(3)
    save_model(folder, build_model(model.config, params))
    return folder


@pytest.fixture(scope="module")
def tuned(damaged):
    return fit(damaged, finetune_rate=0.01)


def test_the_report_covers_every_step_and_the_final_context_holds_every_row(model):
    fitted = fit(model, finetune_steps=0)
    report = json.loads(json.dumps(fitted.report, allow_nan=False))
    assert report.keys() == ALL_STEPS | {"rows", "columns", "set_aside"} and len(fitted.rows) == 100
    assert [report["held_out"][name] for name in ("by", "folds", "rows")] == ["rows", 5, 100]
    assert report["finetune"] == {"kept": False, "skipped": "turned off"} and fitted.tuning.head is None
    for step in ("recentre", "spread", "recalibrate"):
        assert "gain" in report[step] and report[step]["kept"] == (report[step]["brake"] is None)
    assert coverage(fitted.quantiles(NEW_X), NEW_Y) > 0.8


def test_a_table_too_small_to_spare_rows_gets_the_bare_model_and_a_reason(model):
    small, bare = (fit(model, draw(30, seed=0), recipe=recipe, kernel_updates=0) for recipe in (True, False))
    assert all("too few rows" in small.report[step]["skipped"] for step in ALL_STEPS)
    np.testing.assert_array_equal(small.quantiles(NEW_X), bare.quantiles(NEW_X))


def test_fine_tuning_mends_a_damaged_head_and_its_own_rows_calibrate_nothing(damaged, tuned, pinball):
    report = tuned.report
    assert report["finetune"]["kept"] and 0 < report["finetune"]["best_step"] <= STEPS
    assert report["held_out"]["rows"] == report["finetune"]["judges"] == 50
    before, after = (
        pinball(fitted.quantiles(NEW_X), NEW_Y)[0].mean() for fitted in (fit(damaged, recipe=False), tuned)
    )
    assert after < 0.6 * before


def test_fine_tuning_is_skipped_where_nothing_is_amiss():
    assert "needed no correction" in fit(None).report["finetune"]["skipped"]


def test_fine_tuning_the_kernel_helps_a_clean_table_and_leaves_a_noisy_one_alone(pinball):
    x, new_x = np.random.default_rng(0).uniform(-1, 1, (2, 300, 12))
    y, new_y = (np.sin(6 * each[:, 0] * each[:, 1]) for each in (x, new_x))

    def scores(y):
        fits = (fit(None, (x, y), folds=1, finetune_steps=0, kernel_updates=count) for count in (0, 16))
        return [pinball(each.ensemble.predict(new_x).quantiles, new_y)[0].mean() for each in fits]

    (before, after), noisy = scores(y), scores(y + np.random.default_rng(1).normal(size=300))
    assert after < before and noisy[0] == noisy[1]


def test_fine_tuning_that_only_does_harm_keeps_the_state_it_began_with():
    wild, none = (fit(None, finetune_rate=1, finetune_steps=n, min_significance=0) for n in (STEPS, 0))
    assert wild.report["finetune"]["brake"]
    np.testing.assert_array_equal(wild.quantiles(NEW_X), none.quantiles(NEW_X))


def test_groups_give_honest_intervals_for_the_new_groups_of_a_panel():
    (*panel, labels), (new_x, new_y, _) = draw_panel(30, seed=2), draw_panel(60, seed=3)
    naive, grouped = (fit(None, panel, groups, finetune_steps=0) for groups in (None, labels))
    assert grouped.report["held_out"]["by"] == "groups"
    assert grouped.report["held_out"]["crps"] > 3 * naive.report["held_out"]["crps"]
    assert coverage(grouped.quantiles(new_x), new_y) > 0.85


def test_a_fit_survives_a_round_trip(damaged, tuned, tmp_path):
    corrected = fit(damaged, folds=2, finetune_steps=0)
    assert (
        tuned.tuning.head is not None
        and corrected.tuning.corrections.spread != 1
        and corrected.tuning.corrections.levels is not None
    )
    for original in (tuned, corrected):
        save_fit(tmp_path / "fit", original)
        for copy in (
            load_fit(tmp_path / "fit"),
            pickle.loads(pickle.dumps(original)),
        ):
            assert copy.report == original.report
            np.testing.assert_array_equal(copy.quantiles(NEW_X), original.quantiles(NEW_X))
