import pytest

from benchmarks.sweep.costs import estimated_ms
from benchmarks.sweep.drawing import draw
from benchmarks.sweep.growth import USUAL
from benchmarks.sweep.problems import FACTORISATIONS, LAYOUTS, OPS, Problem
from registry import implementations
from registry.testing.rows import DTYPES


@pytest.fixture(scope="module")
def problems():
    return draw(OPS, 0, 3000, 4)


def test_every_op_dtype_and_layout_comes_up(problems):
    assert {each.op for each in problems} == {each.op for each in implementations()}
    assert {each.dtype for each in problems} == set(DTYPES)
    assert {each.layout for each in problems} == set(LAYOUTS)


def test_sizes_and_batches_span_their_ranges(problems):
    shapes = [each.shape for each in problems if each.op in FACTORISATIONS]
    sizes, batches = {shape[-1] for shape in shapes}, {shape[0] for shape in shapes}
    assert (min(sizes), max(sizes)) == (1, 8192)
    assert {31, 33, 129, 1025} <= sizes
    assert min(batches) == 1
    assert 500_000 < max(batches) <= 10**6


@pytest.mark.parametrize("op", FACTORISATIONS)
def test_both_sides_of_a_matrix_can_be_large(problems, op):
    assert max(min(each.shape[1:]) for each in problems if each.op == op) > 4096


def test_only_a_single_matrix_may_pass_the_bound_on_cost(problems):
    costly = [each for each in problems if estimated_ms(each) > 4]
    assert {each.shape[0] for each in costly} == {1}
    assert {each.op for each in costly} <= set(FACTORISATIONS)


def test_the_seed_alone_decides_an_ops_problems(problems):
    among_all = [each for each in problems if each.op == "qr"][:20]
    assert draw(["qr"], 0, 20, 4) == among_all != draw(["qr"], 1, 20, 4)


def test_a_problem_is_read_back_from_its_text(problems):
    assert [Problem.parse(str(each)) for each in problems] == problems
    assert [str(Problem.parse(text)) for text in USUAL] == USUAL
