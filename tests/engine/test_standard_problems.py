import pytest
from standard_problems import PROBLEMS, PUBLISHED, errors, stored


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_reference_ends_at_the_published_values(name):
    published = PUBLISHED[name]
    end = stored()[name]["states"][-1][: len(published)]
    assert end == [pytest.approx(value, rel=1e-9, abs=0 if value else 1e-9) for value in published]


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_defaults_are_as_accurate_as_scipys_best_solver(name):
    ours, theirs = errors(name)
    assert ours <= min(theirs.values())
