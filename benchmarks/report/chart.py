"""Draws speed-up against size, for square float32 matrices."""

from pathlib import Path

from benchmarks.report.results import Result, Results

Points = list[tuple[int, float]]


def series(results: Results) -> dict[str, tuple[Points, Points]]:
    """For each op that has run: the points of single matrices, and those of batches."""
    ops = {
        "geqrf over torch": results.of("geqrf", "gaussian"),
        "eigh over cuSOLVER": results.of_eigh("eigh"),
    }
    return {op: (_points(each, False), _points(each, True)) for op, each in ops.items() if each}


def _points(results: list[Result], batched: bool) -> Points:
    return sorted(
        (each.sizes[1], each.peer / each.ms)
        for each in results
        if " " not in each.row and each.sizes[1] == each.sizes[-1]
        if (each.sizes[0] > 1) == batched
    )


def draw(ops: dict[str, tuple[Points, Points]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for colour, (op, (single, batches)) in zip(("C0", "C1"), ops.items(), strict=False):
        # Batches differ in length, so no line joins them.
        for points, style, label in (batches, "o", "batches"), (single, ".-", "one matrix"):
            if points:
                axes.plot(*zip(*points, strict=True), style, color=colour, label=f"{op}, {label}")
    axes.axhline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="n, for n x n float32 matrices", ylabel="speed-up", yscale="log")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "orthokit"}):
        figure.savefig(path, metadata={"Date": None})
