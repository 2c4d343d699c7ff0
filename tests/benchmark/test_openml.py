import gzip
import hashlib
import json

import numpy as np
import pytest

from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.sources import find_sources

DENSE = "@attribute y numeric\n@attribute kind {p,q}\n@attribute x numeric\n@data\n1,p,10\n2,q,?\n3,p,30\n"
SPARSE = "@attribute y numeric\n@attribute x numeric\n@data\n{0 1}\n{0 2,1 5}\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Writes a table into an empty scikit-learn cache, as a download would have."""
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
    monkeypatch.setattr("sklearn.datasets._openml.urlopen", lambda *_, **__: pytest.fail("The cache was missed."))

    def write(data_id, body, *, target, form="ARFF"):
        arff = f"@relation table\n{body}"
        attributes = [line.split()[1:] for line in body.splitlines() if line.startswith("@attribute")]
        features = [
            {"index": str(index), "name": name, "data_type": "numeric" if kind == "numeric" else "nominal"}
            | {"is_target": str(name == target).lower(), "is_ignore": "false", "is_row_identifier": "false"}
            | {"number_of_missing_values": "0"}
            for index, (name, kind) in enumerate(attributes)
        ]
        description = {"status": "active", "format": form, "description": "", "url": "https://openml.org/table.arff"}
        description["md5_checksum"] = hashlib.md5(arff.encode()).hexdigest()
        for name, text in {
            f"api/v1/json/data/{data_id}": json.dumps({"data_set_description": description}),
            f"api/v1/json/data/features/{data_id}": json.dumps({"data_features": {"feature": features}}),
            f"api/v1/json/data/qualities/{data_id}": "{}",
            "table.arff": arff,
        }.items():
            path = tmp_path / "openml" / "openml.org" / f"{name}.gz"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(text.encode()))

    return write


def load(name):
    return find_sources("scoringbench", only=[name])[0].load(Protocol())


def test_a_table_of_the_suite_loads_raw_with_its_own_target(cache):
    cache(42726, DENSE, target="y")
    task = load("abalone")
    assert (list(task.y), list(task.frame["kind"])) == ([1, 2, 3], ["p", "q", "p"])
    np.testing.assert_array_equal(task.frame["x"], [10, np.nan, 30])


def test_without_a_named_target_the_last_column_serves(cache):
    cache(42726, DENSE, target=None)
    task = load("abalone")
    assert (list(task.y), list(task.frame), task.skipped) == ([10, 30], ["y", "kind"], 1)


def test_a_sparse_table_loads(cache):
    cache(3050, SPARSE, target="y", form="Sparse_ARFF")
    task = load("QSAR-TID-11")
    assert (list(task.y), list(task.frame["x"])) == ([1, 2], [0, 5])


def test_the_suite_is_listed_without_a_download_and_holds_no_table_twice(cache):
    assert len({source.fingerprint for source in find_sources("scoringbench")}) == 95
