"""What goes into each marked place of the manual. It is empty if its benchmarks have not run."""

from collections.abc import Callable, Iterable

from benchmarks.report.markdown import ratio, table, time
from benchmarks.report.results import Result, Results

_SOLVERS = {"small_eigh": "jacobi", "large_eigh": "twostage"}
_HEADLINES = [
    ("geqrf", "640x512x512"),
    ("geqrf", "1x4096x4096"),
    ("qr", "12x768x768"),
    ("eigh", "1000000x3"),
    ("eigh", "640x512"),
    ("eigh", "1x4096"),
]
_SHORTEST_COPY_MS = 0.05
"""A shorter copy measures the launch, not the bandwidth."""


def _beside_peer(result: Result) -> list[str]:
    return [time(result.ms), time(result.peer), ratio(result.peer / result.ms)]


def _work(result: Result) -> str:
    return f"`{result.test} {result.row}`"


def _versus(peer: str, results: Iterable[Result]) -> str:
    rows = [[_work(result), *_beside_peer(result)] for result in results]
    return table(["work", "ours", peer, "speed-up"], rows)


def _speed(results: Results) -> str:
    found = {("geqrf", each.row): each for each in results.of("geqrf", "gaussian")}
    others = results.of("forming_q", "qr") + results.of_eigh("eigh")
    found |= {(each.test, each.row): each for each in others}
    if not found.keys() >= set(_HEADLINES):
        return ""
    rows = []
    for op, row in _HEADLINES:
        batch, *_, n = found[op, row].sizes
        rows.append([f"`{op}`, {batch:,} of {n} x {n}", *_beside_peer(found[op, row])])
    return table(["work", "orthokit", "peer", "speed-up"], rows)


def _selection(results: Results) -> str:
    return "".join(
        f"Selection costs {1000 * each.ms:.1f} microseconds for a call whose only argument is a "
        "tensor."
        for each in results.of("dispatch", "cached_selection")
        if each.parameters["op"] == "geqrf"
    )


def _geqrf(results: Results) -> str:
    fast = {each.row: each.ms for each in results.of("geqrf", "fast")}
    rows = [
        [f"`{each.row}`", *_beside_peer(each), time(fast.get(each.row))]
        for each in results.of("geqrf", "gaussian")
    ]
    return table(["work", "ours", "torch", "speed-up", '`"fast"`'], rows)


def _hard(results: list[Result]) -> str:
    """Each time as a multiple of the Gaussian one."""
    cost = {(each.row, each.parameters["kind"]): f"{each.ms / each.peer:.2f}" for each in results}
    shapes, kinds = (dict.fromkeys(key[position] for key in cost) for position in (0, 1))
    rows = [[f"`{shape}`", *(cost.get((shape, kind), "") for kind in kinds)] for shape in shapes]
    return table(["work", *(kind.replace("_", " ") for kind in kinds)], rows)


def _eigh(results: Results) -> str:
    def order(result: Result) -> tuple[object, ...]:
        return result.test, result.row.split()[:-1], result.sizes[::-1]

    found = sorted(results.of_eigh("eigh", "eigvalsh"), key=order)
    rows = [[_work(each), _SOLVERS[each.module], *_beside_peer(each)] for each in found]
    return table(["work", "solver", "ours", "cuSOLVER", "speed-up"], rows, labels=2)


def _eigh_fast(results: Results) -> str:
    rows = [[f"`{each.row}`", *_beside_peer(each)] for each in results.of("large_eigh", "fast")]
    return table(["work", '`"fast"`', '`"full"`', "speed-up"], rows)


def _eigh_top(results: Results) -> str:
    found = results.of("large_eigh", "top_16_of_640x512")
    rows = [["`640x512`", *_beside_peer(each)] for each in found]
    return table(["work", "top 16", "all", "speed-up"], rows)


def _eigh_stages(results: Results) -> str:
    found = results.of("large_eigh", "stages")
    stages = dict.fromkeys(stage for each in found for stage in each.stage_ms)
    rows = [[stage, *(time(each.stage_ms.get(stage)) for each in found)] for stage in stages]
    return table(["stage", *(f"`{each.row}`" for each in found)], rows)


def _tensor_ops(results: Results) -> str:
    def cells(result: Result) -> list[str]:
        work = result.row.replace(" ", "_grad ", 1) if result.test == "backward" else result.row
        peers = result.peer_ms
        share = f"{peers['copy'] / result.ms:.0%}" if peers["copy"] > _SHORTEST_COPY_MS else ""
        return [f"`{work}`", *map(time, (result.ms, peers["torch"], peers.get("compile"))), share]

    found = [
        *results.of("triangles", "triangle"),
        *results.of("reductions", "sum", "unique"),
        *results.of("resampling", "forward", "backward"),
    ]
    return table(["work", "ours", "torch", "compiled", "share of copy"], list(map(cells, found)))


def _foreach(results: Results) -> str:
    lists = {"soap_refresh_of_gpt2_small": "SOAP refresh", "all_sizes_differ": "all sizes differ"}
    rows = [
        [
            f"`{each.parameters['op']}`, {lists[each.test]}",
            *map(time, (each.ms, each.peer_ms["get_loop"], each.peer_ms["torch_loop"])),
            ratio(each.peer_ms["torch_loop"] / each.ms),
        ]
        for each in results.of("whole_programs", *lists)
    ]
    return table(["work", "`foreach`", "loop over `get`", "torch loop", "speed-up"], rows)


def _call_overhead(results: Results) -> str:
    microseconds = {
        (each.parameters["op"], each.parameters["way"]): 1000 * each.ms
        for each in results.of("whole_programs", "call_overhead")
    }
    ops, ways = (dict.fromkeys(key[position] for key in microseconds) for position in (0, 1))
    rows = [[f"`{op}`", *(time(microseconds.get((op, way))) for way in ways)] for op in ops]
    return table(["op", *(way.replace("-", " ") for way in ways)], rows)


WRITERS: dict[str, Callable[[Results], str]] = {
    "speed": _speed,
    "selection": _selection,
    "geqrf": _geqrf,
    "geqrf-hard": lambda results: _hard(results.of("geqrf", "hard")),
    "forming-q": lambda results: _versus(
        "torch", results.of("forming_q", "qr", "householder_product", "ormqr")
    ),
    "eigh": _eigh,
    "eigh-hard": lambda results: _hard(results.of("large_eigh", "hard")),
    "eigh-fast": _eigh_fast,
    "eigh-top": _eigh_top,
    "eigh-stages": _eigh_stages,
    "eigh-cusolver": lambda results: _versus("cuSOLVER", results.of("guards", "eigh", "eigvalsh")),
    "tensor-ops": _tensor_ops,
    "foreach": _foreach,
    "call-overhead": _call_overhead,
}
