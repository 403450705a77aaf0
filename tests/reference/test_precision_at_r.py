"""mAP@R and R-precision against their definition, averaged over every order of the ties."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naaf_reference.precision_at_r import compute_precision_at_r


@given(
    items=st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5),
    missing_count=st.integers(0, 1),
)
def test_ties_count_as_the_mean_over_their_orders(items, missing_count):
    items = [(1, True), *items]
    scores, is_positive = map(np.array, zip(*items, strict=True))
    r = is_positive.sum() + missing_count
    results = []
    for order in permutations(items):
        top = [x for _, x in sorted(order, key=lambda item: -item[0])][:r]
        precisions = [sum(top[:rank]) / rank for rank, x in enumerate(top, start=1) if x]
        results.append((sum(precisions) / r, sum(top) / r))

    actual = compute_precision_at_r(scores, np.flatnonzero(is_positive), r)
    assert actual == pytest.approx(tuple(np.mean(results, 0)), abs=1e-12)
