"""The kernels under hostile conditions, at real sizes.

The packages' own tests take `geqrf`, `eigh-twostage` and the tensor ops past 2^31 entries.
"""

import contextlib
import faulthandler
import gc
import os
import random
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import registry
from benchmarks.sweep.calls import keywords, ours
from benchmarks.sweep.checks import check, tensors_of
from benchmarks.sweep.inputs import Inputs, build
from benchmarks.sweep.problems import Problem
from registry import testing
from registry.testing.catalogue import KINDS, matrices, symmetrised
from registry.testing.tensors import assert_same

pytestmark = pytest.mark.gpu

HUNG_AFTER_SECONDS = 240

# A new tile size compiles for seconds, so three sizes serve throughout. eigh takes 24 by Jacobi's
# method, 100 in one stage, and 200 through the bulge chase, whose programs wait for each other.
HARD_MATRICES = {24: 6000, 100: 3000, 200: 1000}
# More programs than the GPU holds at once.
CHASE = "eigh_ex f32 300x200x200 kind=mixed"
PROBLEMS = [
    "geqrf f32 300x200x200 kind=mixed",
    "qr f32 300x24x24 kind=mixed",
    "qr f32 300x200x200 kind=mixed",
    "qr f32 4x4096x100 kind=mixed",
    "householder_product f32 300x200x200 kind=mixed",
    "ormqr f32 300x200x200 kind=mixed width=200",
    "eigh f32 300x24x24 kind=mixed",
    "eigh f32 300x100x100 kind=mixed",
    CHASE,
    "eigvalsh f32 300x200x200 kind=mixed",
    "eigh c64 8x100x100",
    "eigh c128 8x200x200",
    "tril f32 300x200x200",
    "var_mean f32 300x200x200 dim=0,2",
    "unique i64 300x40000 kind=few_values return_inverse=True return_counts=True",
    "unique f32 300x40000 return_inverse=True return_counts=True",
    "upsample_bilinear2d f32 8x8x100x100 scale_factor=1.7",
    "upsample_bilinear2d_backward f32 8x8x100x100 scale_factor=1.7",
    "unfold_backward f32 300x4000 dim=1 size=100 step=25",
]
WITH_A_SIDE_STREAM = ["geqrf f32 1500x1500", "geqrf f32 1600x1600", "eigh_ex f32 4x200x200"]
each_problem = pytest.mark.parametrize("text", PROBLEMS)


class Case:
    """A problem, with the result of a call that nothing disturbed."""

    def __init__(self, text, device):
        self.problem = Problem.parse(text)
        self.inputs, self.function = build(self.problem, device), ours(self.problem)
        self.expected = self.run()
        torch.cuda.synchronize()

    def run(self):
        return tensors_of(self.function(*self.inputs.arguments))


@pytest.fixture(autouse=True)
def watchdog(capfd):
    """No exception can interrupt a wait for the GPU, so a hang ends the process."""
    with capfd.disabled():
        terminal = os.dup(2)
    faulthandler.dump_traceback_later(HUNG_AFTER_SECONDS, exit=True, file=terminal)
    yield
    faulthandler.cancel_dump_traceback_later()
    os.close(terminal)


@contextlib.contextmanager
def no_cached_memory():
    """The allocator keeps blocks by stream, so on a new one it has no spare ends to hand out."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


@pytest.mark.parametrize("n", HARD_MATRICES)
def test_ten_thousand_hard_matrices(device, n):
    # Many kinds have no random entries, so the scales make them differ.
    rng, count, scales = random.Random(n), HARD_MATRICES[n], 10
    batches = [
        matrices(KINDS, n, n, scales=[10 ** rng.uniform(-30, 30) for _ in range(scales)], seed=seed)
        for seed in range(-(-count // (scales * len(KINDS))))
    ]
    A = torch.cat(batches)[:count].to(device)
    testing.assert_factors_accurate(A, *registry.get("qr")(A))
    A = symmetrised(A)
    testing.assert_eigh_accurate(A, *registry.get("eigh")(A))
    values = registry.get("eigvalsh")(A)
    assert values.isfinite().all()
    # Each of these costs a solve on the CPU.
    testing.assert_eigvalsh_accurate(A[::scales], values[::scales])


@each_problem
def test_repeats_give_the_same_right_bits(device, text):
    case = Case(text, device)
    selection = registry.explain(case.problem.op, *case.inputs.arguments, **keywords(case.problem))
    assert selection.winner != "torch"
    check(case.problem, case.inputs, case.expected)
    for results in [case.run() for _ in range(10)]:
        assert_same(results, case.expected)


@pytest.mark.parametrize(
    "stream", [torch.cuda.Stream, torch.cuda.default_stream], ids=["own", "one"]
)
def test_four_threads_run_different_ops(device, stream):
    cases = [Case(text, device) for text in PROBLEMS + WITH_A_SIDE_STREAM]

    def work(seed):
        order = random.Random(seed).sample(cases, len(cases))
        with torch.cuda.stream(stream()):
            for case, results in [(case, case.run()) for case in order]:
                assert_same(results, case.expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


RIVAL = """
import faulthandler, sys, torch, registry

faulthandler.dump_traceback_later(120, exit=True)
A, *expected = torch.load(sys.argv[1])
eigh = registry.get("eigh_ex")
eigh(A)
print("ready", flush=True)
input()
# The count stays on the GPU, so that the launches queue up.
print(int(sum((a != b).sum() for _ in range(100) for a, b in zip(eigh(A), expected))))
"""


def test_two_processes_chase_bulges_on_one_card(device, tmp_path):
    case = Case(CHASE, device)
    torch.save([*case.inputs.arguments, *case.expected], tmp_path / "case.pt")
    command = [sys.executable, "-c", RIVAL, tmp_path / "case.pt"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        rivals = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for rival in rivals:
            stack.callback(rival.kill)
        assert [rival.stdout.readline() for rival in rivals] == ["ready\n"] * 2
        for rival in rivals:
            print(file=rival.stdin, flush=True)
        differences = [rival.communicate(timeout=60)[0] for rival in rivals]
    assert differences == ["0\n"] * 2


@each_problem
def test_poisoned_allocator_memory_changes_nothing(device, text):
    case = Case(text, device)
    # As floats these are NaN, nearly the largest, and zero; as integers -1, huge, and zero.
    for byte in 0xFF, 0x7F, 0x00:
        with no_cached_memory():
            # Blocks of up to 1 MB have a pool of their own.
            sizes = [2**31] + [2**20] * 32
            stale = [torch.full((size,), byte, dtype=torch.uint8, device=device) for size in sizes]
            del stale
            assert_same(case.run(), case.expected)


@each_problem
def test_out_of_memory_leaves_the_input_intact_and_the_next_call_works(device, text):
    case = Case(text, device)
    originals = [x.clone() for x in case.inputs.arguments]
    with no_cached_memory():
        torch.cuda.reset_peak_memory_stats()
        case.run()
        needed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    total = torch.cuda.get_device_properties(device).total_memory
    # Each share stops the call at another of its allocations.
    for share in 0.1, 0.5, 0.8:
        with no_cached_memory():
            allowed = torch.cuda.memory_reserved() + share * needed
            torch.cuda.set_per_process_memory_fraction(allowed / total)
            try:
                with pytest.raises(torch.OutOfMemoryError) as failure:
                    case.run()
            finally:
                torch.cuda.set_per_process_memory_fraction(1.0)
            # The traceback holds what the call had allocated.
            traceback.clear_frames(failure.tb)
            assert_same(list(case.inputs.arguments), originals)
            assert_same(case.run(), case.expected)


@pytest.mark.parametrize(
    ("text", "impl"),
    [
        ("qr f32 8x24x24", "qr-householder"),
        ("householder_product f32 8x24x24", "qr-householder"),
        ("ormqr f32 8x24x24 width=24", "qr-householder"),
        ("eigh f32 8x24x24", "eigh-jacobi"),
        ("eigvalsh f32 8x100x100", "eigh-twostage"),
    ],
)
def test_a_batch_past_2_to_the_31_entries(device, text, impl):
    problem = Problem.parse(text)
    source, arguments = build(problem, device)
    copies = 2**31 // source.numel() + 2
    repeated = [x.expand(copies, *x.shape).flatten(0, 1) for x in arguments]
    results = tensors_of(ours(problem, impl)(*repeated))
    for end in slice(len(source)), slice(-len(source), None):
        check(problem, Inputs(source, arguments), [x[end] for x in results])


@pytest.mark.parametrize(
    ("impl", "limit"),
    [("eigh-jacobi", "at most 32"), ("eigh-twostage", r"at most \d+"), ("eigh-cusolver", "32768")],
)
def test_a_size_past_the_limits_goes_to_torch_or_is_refused_before_any_work(device, impl, limit):
    A = torch.ones((), device=device).expand(2**17, 2**17)
    assert registry.explain("eigh", A).winner == "torch"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    with pytest.raises(RuntimeError, match=limit):
        registry.get("eigh", impl=impl)(A)
    assert torch.cuda.max_memory_allocated() == before
