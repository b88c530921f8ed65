import dataclasses

import pytest

import registry
from qr_householder.tuning import Tuning
from registry.hardware import describe


@pytest.fixture(scope="session")
def geqrf():
    return registry.get("geqrf", impl="qr-householder")


@pytest.fixture(scope="session")
def tuned(device):
    """`tuned(op, **fields)` is our op with those fields of its tuning replaced."""

    def with_fields(op="geqrf", **fields):
        (ours,) = (x.load() for x in registry.implementations(op) if x.name == "qr-householder")

        def call(A, *arguments):
            tuning = Tuning.of(describe(device), A.dtype, "full", 0)
            return ours(A, *arguments, tuning=dataclasses.replace(tuning, **fields))

        return call

    return with_fields
