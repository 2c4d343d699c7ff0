import numpy as np
import pytest

from tfmjax.model.linalg import panels


@pytest.mark.parametrize("rows", [5, 640, 641, 1664])
def test_panels_drop_only_zeros_of_a_triangular_root(rows):
    random = np.random.default_rng(rows)
    root, left = np.triu(random.normal(size=(rows, rows))), random.normal(size=(3, rows))
    product = np.hstack([left[:, : len(panel)] @ panel for panel in panels(root)])
    np.testing.assert_allclose(product, left @ root, atol=1e-10)
