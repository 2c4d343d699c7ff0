import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tfmjax import TFMRegressor
from tfmjax.fit.events import Events
from tfmjax.scores import LEVELS


def policies(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(size=rows), "zone": random.choice(list("abc"), rows)})
    frame["years"], rate = random.uniform(0.1, 1, rows), 0.3 * np.exp(0.5 * frame["age"] + 0.4 * (frame["zone"] == "a"))
    counts = random.poisson(rate * frame["years"])
    return frame, rate.to_numpy(), {"counts": counts, "amounts": np.round(random.gamma(2 * counts, 500))}


TRAIN, _, TARGETS = policies(2000, 0)
NEW, RATE, _ = policies(1000, 1)


@pytest.fixture(scope="module", params=TARGETS)
def fitted(request):
    return request.param, TFMRegressor().fit(TRAIN, TARGETS[request.param], exposure="years")


@pytest.mark.parametrize("years", [0.02, 0.2, 1, 2])
def test_the_chance_of_no_claim_follows_the_exposure(fitted, years):
    none = fitted[1].predict_distribution(NEW, exposure=years).cdf(0)
    assert none.mean() == pytest.approx(np.exp(-RATE * years).mean(), abs=0.03)


def test_the_mean_is_proportional_to_the_exposure_and_adds_up_as_a_glms_does(fitted):
    (name, model), size = fitted, 1 if fitted[0] == "counts" else 1000
    assert_allclose(model.predict(NEW), NEW["years"] * model.predict(NEW, exposure=1))
    assert np.corrcoef(model.predict(NEW, exposure=1), RATE)[0, 1] > 0.8
    assert model.predict(TRAIN).sum() == pytest.approx(TARGETS[name].sum(), rel=0.03)
    total = model.predict_total(NEW)
    assert abs(total.mean()[0] - size * RATE @ NEW["years"]) < 2 * total.std()[0]
    assert total.mean()[0] == pytest.approx(model.predict(NEW).sum(), rel=0.01)
    assert not model.predict_quantiles(NEW[:5], exposure=0).any()


def test_a_saved_fit_keeps_its_exposure(fitted, tmp_path):
    fitted[1].save(tmp_path / "fit")
    assert_array_equal(
        TFMRegressor.load(tmp_path / "fit").predict_quantiles(NEW[:50]), fitted[1].predict_quantiles(NEW[:50])
    )


def test_an_exposure_given_as_values_is_asked_for_again(bare):
    features, y, years = TRAIN[["age"]][:300], TARGETS["counts"][:300], TRAIN["years"][:300]
    model = TFMRegressor(recipe=False).fit(features, y, exposure=years)
    by_name = TFMRegressor(recipe=False).fit(TRAIN[["age", "years"]][:300], y, exposure="years")
    assert model.feature_names_in_.tolist() == ["age"]
    assert_allclose(model.predict(NEW, exposure=NEW["years"]), by_name.predict(NEW))
    assert model.update(features[:2], [0, 1], exposure=0.5).fit_report_["rows"] == by_name.fit_report_["rows"] + 2
    with pytest.raises(ValueError, match="needs one too"):
        model.predict(features)
    with pytest.raises(ValueError, match="the fit had none"):
        bare(features, y).predict(features, exposure=1)


@pytest.mark.parametrize(
    ("y", "years", "message"),
    [(-1, 1, "are negative"), (2, 0, "not zero where the exposure is"), (0, -1, "from 0 up"), (0, np.nan, "from 0 up")],
)
def test_an_impossible_row_is_named(y, years, message):
    with pytest.raises(ValueError, match=f"{message}.*position 1"):
        TFMRegressor().fit([[0], [1], [2]], [0, y, 1], exposure=[1, years, 1])


@pytest.mark.parametrize("mean", [0.05, 3, 4000])
def test_counts_follow_the_negative_binomial(mean):
    found = Events(shape=2).ppf(np.ones(1), np.array([mean]), LEVELS)[0]
    assert_allclose(found, stats.nbinom.ppf(LEVELS, 2, 2 / (2 + mean)), rtol=0.01, atol=1 + mean / 200)


def test_amounts_without_zeros_grow_steadier_with_the_exposure():
    random = np.random.default_rng(0)
    days = random.integers(1, 30, 3000) * 1.0
    y = random.gamma(4 * days, 25)
    events = Events.of(np.full(3000, 100.0), days, y)
    found = events.ppf(np.full(2, 100.0), np.array([2.0, 25]), np.array([0.05, 0.95]))
    assert_allclose(found, stats.gamma.ppf([0.05, 0.95], [[8], [100]], scale=25), rtol=0.12)


def test_a_few_large_cells_get_their_own_experience():
    random = np.random.default_rng(0)
    zone, years = random.integers(3, size=1500), random.uniform(0.1, 1, 1500)
    y = random.poisson(np.array([0.2, 1, 0.4])[zone] * years)
    model = TFMRegressor().fit(pd.DataFrame({"zone": np.array(list("abc"))[zone]}), y, exposure=years)
    found = model.predict(pd.DataFrame({"zone": list("abc")}), exposure=1)
    assert_allclose(found, np.bincount(zone, y) / np.bincount(zone, years), rtol=0.1)
