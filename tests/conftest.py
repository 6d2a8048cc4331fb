import os

os.environ["MPLBACKEND"] = "Agg"

import pytest

import covey


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests compile into a folder of their own, shared by the workers of one session."""
    base = tmp_path_factory.getbasetemp()
    os.environ.setdefault(
        "COVEY_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    )


@pytest.fixture(params=["compiled", "bdsim"])
def simulate(request):
    """`covey.simulate` on each engine in turn."""
    return lambda *args, **kwargs: covey.simulate(*args, engine=request.param, **kwargs)
