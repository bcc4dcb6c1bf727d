"""The t quantiles that are computed without SciPy equal SciPy's."""

import numpy as np
import pytest
from scipy import stats

from htsweep.analysis.stats.distributions import t_quantile


@pytest.mark.parametrize("probability", [0.5, 0.6, 0.975, 0.999, 1 - 1e-7])
def test_t_quantiles(probability):
    dofs = [*range(60), 999, 10_000, 10_001, 2.5]
    ours = [t_quantile(dof, probability) for dof in dofs]
    np.testing.assert_allclose(ours[1:], stats.t.ppf(probability, dofs[1:]), rtol=1e-8, atol=1e-12)
    assert np.isnan(ours[0])
