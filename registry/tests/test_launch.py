import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
import triton
import triton.language as tl

from registry.hardware import describe
from registry.launch import Matrices, Plan, Replay, compile_launches, driver, replay
from registry.launch.device import follow_previous, load, store
from registry.testing.compiling import GPUS


@triton.jit
def add(source, target, amount, CHAINED: tl.constexpr):
    follow_previous(CHAINED)
    row, column = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    values = load(source, tl.program_id(0), row, column)
    store(target, tl.program_id(0), row, column, values + amount)


def test_a_replay_follows_its_tensors_through_views_and_workspace(device):
    plan = Plan(describe(device))
    source = Matrices(plan.tensor(torch.float32), 3, 5, 7, 35, 7, 1)
    target = Matrices.column_major(plan.tensor(torch.float32), 2, 4, 5)
    between = plan.allocate(torch.float32, 2, 4, 5)
    plan.launch(add, 2, source.part(1, 9).block(1, 2), between, 10)
    plan.launch(add, 2, between, target, amount=100)
    run = Replay(plan, device)
    for _ in range(2):
        A, result = torch.randn(3, 5, 7, device=device), torch.empty(2, 5, 4, device=device)
        run(A, result)
        assert torch.equal(result.mT, A[1:, 1:, 2:] + 10 + 100)


@pytest.mark.gpu
def test_threads_can_meet_a_kernel_for_the_first_time_together(device):
    plan = Plan(describe(device))
    matrices = Matrices.column_major(plan.tensor(torch.float64), 1, 4, 4)
    plan.launch(add, 1, matrices, matrices, 1)
    compile_launches(plan.launches, plan.hardware.capability)
    tensors = torch.zeros(16, 4, 4, dtype=torch.float64, device=device)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda x: Replay(plan, device)(x), tensors))
    assert (tensors == 1).all()


@pytest.mark.gpu
def test_threads_can_share_a_replay(device):
    plan = Plan(describe(device))
    matrices = Matrices.column_major(plan.tensor(torch.float64), 1, 4, 4)
    for _ in range(200):
        plan.launch(add, 1, matrices, matrices, 1)
    tensors = torch.zeros(16, 4, 4, dtype=torch.float64, device=device)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(Replay(plan, device), tensors))
    assert (tensors == 200).all()


def forked_plan(hardware):
    """Adds 1 to two matrices, then 10 to the first and 100 to the second, then 1000 to both."""
    plan = Plan(hardware)
    both = Matrices.column_major(plan.tensor(torch.float32), 2, 4, 4)

    def through_workspace(matrix, amount):
        with plan.scope():
            between = plan.allocate(torch.float32, 1, 4, 4)
            plan.launch(add, 1, both.part(matrix, 1), between, amount)
            plan.launch(add, 1, between, both.part(matrix, 1), 0)

    plan.launch(add, 2, both, both, 1)
    plan.concurrently(lambda: through_workspace(0, 10), lambda: through_workspace(1, 100))
    plan.launch(add, 2, both, both, 1000)
    return plan


def test_concurrent_launches_have_their_own_workspace_and_are_joined(device):
    plan, x = forked_plan(describe(device)), torch.zeros(2, 4, 4, device=device)
    assert (plan.forks, plan.workspace_bytes) == ([(range(1, 3), range(3, 5))], 256)
    Replay(plan, device)(x)
    assert x.flatten(1).unique(dim=1).tolist() == [[1011], [1101]]


@pytest.mark.gpu
def test_a_graph_captures_concurrent_launches(device):
    run, x = Replay(forked_plan(describe(device)), device), torch.zeros(2, 4, 4, device=device)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run(x)
    graph.replay()
    graph.replay()
    assert x.flatten(1).unique(dim=1).tolist() == [[2022], [2202]]


@pytest.fixture
def mock_driver(monkeypatch):
    """Logs the driver's calls. Like the real one, it lets other threads run during each."""
    library = Mock()
    for name in "cuEventRecord", "cuStreamWaitEvent", "cuStreamCreate", "cuEventCreate":
        getattr(library, name).side_effect = lambda *arguments: time.sleep(1e-3) or 0
    monkeypatch.setattr(driver, "_library", lambda: library)
    monkeypatch.setattr(driver, "side_stream", driver.side_stream.__wrapped__)
    return library


def test_no_thread_records_an_event_that_another_is_about_to_wait_for(mock_driver):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda stream: driver.wait(stream, 1, None), range(20)))
    names = [name for name, *_ in mock_driver.method_calls]
    assert names == ["cuEventRecord", "cuStreamWaitEvent"] * 20


def test_an_interrupted_call_still_joins_its_side_stream(mock_driver, monkeypatch):
    def pack(launch, kernel, device):
        submit = Mock(return_value=0, side_effect=KeyboardInterrupt if launch.urgent else None)
        return driver.Packed(submit, Mock(), [], [])

    monkeypatch.setattr(driver, "pack", pack)
    monkeypatch.setattr(driver, "bind_thread", Mock())
    monkeypatch.setattr(replay, "compile_launches", lambda launches, capability: launches)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 7, raising=False)
    with pytest.raises(KeyboardInterrupt):
        Replay(forked_plan(GPUS["sm_90"]), torch.device("cpu"))(torch.zeros(2, 4, 4))
    waiting = [call.args[0].value for call in mock_driver.cuStreamWaitEvent.call_args_list]
    assert waiting == [None, 7]


def test_a_thread_can_compile_after_the_main_one_has_ended():
    program = (
        "import threading\n"
        "from registry.launch import compiler\n"
        "compiler._variant, compiler._compile = lambda launch, capability: launch, str.upper\n"
        "def work():\n"
        "    threading.main_thread().join()\n"
        "    print(*compiler.compile_launches(['done'], 90))\n"
        "threading.Thread(target=work).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "DONE\n"


def test_forks_do_not_nest():
    plan = Plan(GPUS["sm_90"])
    with pytest.raises(RuntimeError, match="does not nest"):
        plan.concurrently(lambda: plan.concurrently(print, print), list)


def test_scopes_share_workspace():
    plan = Plan(GPUS["sm_90"])
    kept = plan.allocate(torch.float32, 1, 32, 1)
    with plan.scope():
        first = plan.allocate(torch.float64, 1, 32, 4)
    with plan.scope():
        second = plan.allocate(torch.float32, 1, 32, 1)
    assert first.data.byte_offset == second.data.byte_offset != kept.data.byte_offset
    assert plan.workspace_bytes == 128 + 1024


def test_a_misspelt_parameter_is_refused():
    with pytest.raises(TypeError, match="add has no parameter ROWS"):
        Plan(GPUS["sm_90"]).launch(add, 1, None, None, 1, ROWS=4)


@pytest.mark.compiles
def test_only_vector_width_and_offset_width_make_new_variants():
    plan = Plan(GPUS["sm_90"])
    data = plan.tensor(torch.float32)
    for rows, columns in (4, 1), (16, 16), (20, 7), (1, 1), (17, 16), (2**16, 2**16):
        matrices = Matrices.column_major(data, 1, rows, columns)
        plan.launch(add, 1, matrices, matrices, columns)
    kernels = compile_launches(plan.launches, 90)
    assert [kernels.index(kernel) for kernel in kernels] == [0, 0, 0, 3, 3, 5]
    assert "ld.global.v4" in kernels[0].asm["ptx"]
    assert "ld.global.v4" not in kernels[3].asm["ptx"]
