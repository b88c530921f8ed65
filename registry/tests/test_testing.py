"""The checks must fail wrong answers, or no other test means anything."""

import json
import subprocess
import sys

import pytest
import torch

from registry.testing import KINDS, SCALES, assert_qr_accurate, eigh_ratios, matrices, qr_ratios


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 5), (5, 1), (40, 23), (23, 40), (30, 30)])
def test_catalogue_is_finite_seeded_and_passed_by_lapack(m, n):
    A = matrices(KINDS, m, n, scales=SCALES)
    assert A.shape == (len(KINDS) * len(SCALES), m, n)
    assert A.isfinite().all()
    assert torch.equal(A, matrices(KINDS, m, n, scales=SCALES))
    assert_qr_accurate(A, *torch.geqrf(A))


def test_catalogue_has_the_ranks_it_names():
    kinds = ["gaussian", "zero", "rank_one", "low_rank", "repeated_columns", "zero_columns"]
    A = matrices(kinds, 40, 30, dtype=torch.float64)
    assert torch.linalg.matrix_rank(A).tolist() == [30, 0, 1, 6, 10, 20]


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="gausian"):
        matrices("gausian", 2, 2)


def test_ratios_agree_with_the_q_that_torch_forms():
    A = matrices(["gaussian", "zero_columns"], 30, 20)
    packed, tau = torch.geqrf(A)
    Q = torch.linalg.householder_product(packed.double(), tau.double())
    error = torch.linalg.matrix_norm(Q @ packed[:, :20].double().triu() - A, 1)
    expected = error / torch.linalg.matrix_norm(A.double(), 1) / (30 * 2**-23)
    torch.testing.assert_close(qr_ratios(A, packed, tau).residual, expected, rtol=1e-6, atol=0)


def test_tf32_error_fails_at_a_size_where_lapacks_threshold_passes_it():
    A = matrices("gaussian", 512, 512)
    result = torch.geqrf(A.half().float())
    assert qr_ratios(A, *result).residual < 30
    with pytest.raises(AssertionError, match="matrix 0: residual"):
        assert_qr_accurate(A, *result)


def test_an_error_in_a_small_column_fails():
    A = matrices("graded_columns", 30, 30)
    packed, tau = torch.geqrf(A)
    packed[0, :, -1] *= 1.01
    with pytest.raises(AssertionError, match="column_residual"):
        assert_qr_accurate(A, packed, tau)


@pytest.mark.parametrize("factor", [1.0001, float("nan")])
def test_a_wrong_tau_fails(factor):
    A = matrices(["gaussian"] * 2, 30, 30)
    packed, tau = torch.geqrf(A)
    tau[1, 3] *= factor
    with pytest.raises(AssertionError, match="matrix 1: orthogonality"):
        assert_qr_accurate(A, packed, tau)


def test_benchmark_fixture_records_the_stopwatch_and_the_peers(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn benchmarks off.
    (tmp_path / "test_it.py").write_text(
        "from registry.testing.timing import Stopwatch\n"
        "def test_it(gpu_benchmark, monkeypatch):\n"
        "    monkeypatch.setattr(Stopwatch, 'seconds', lambda self, function: function())\n"
        "    gpu_benchmark(lambda: 0.25, rival=lambda: 0.75)\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "registry.testing.fixtures"]
    run = subprocess.run(
        [*command, "--benchmark-json=out.json"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "rival   750.000 (3.0x)" in run.stdout
    (row,) = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    assert row["stats"]["median"] == 0.25
    assert row["extra_info"]["peer_ms"] == {"rival": 750}


def test_a_double_precision_residual_holds_no_rounding_of_the_check():
    n, entry = 256, 0.6
    A = torch.full((n, n), entry, dtype=torch.float64)
    # An exact eigenpair, although adding up 0.6 / 16 rounds at nearly every step.
    values, vectors = A.new_full((1,), entry * n), A.new_full((n, 1), 1 / 16)
    assert eigh_ratios(A, values, vectors).residual == 0
    assert eigh_ratios(A, values * (1 + 2**-48), vectors).residual == pytest.approx(1, rel=0.1)
