import functools

import pytest

import registry
from qr_householder.tuning import Tuning
from registry.hardware import describe


@pytest.fixture(scope="session")
def geqrf():
    return registry.get("geqrf", impl="qr-householder")


@pytest.fixture(scope="session")
def tuned(device):
    """`tuned(**fields)` is our `geqrf` with those fields of its tuning replaced."""
    from qr_householder.geqrf import geqrf

    return lambda **fields: functools.partial(geqrf, tuning=Tuning(describe(device), **fields))
