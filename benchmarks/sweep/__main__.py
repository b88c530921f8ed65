"""python -m benchmarks.sweep: checks and times random problems, and ends with verdicts."""

import argparse
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.sweep import first_calls, growth, speed
from benchmarks.sweep.drawing import draw, problems_of
from benchmarks.sweep.problems import OPS, Problem
from benchmarks.sweep.verdicts import Verdict, speed_verdicts, worst_gaps
from benchmarks.sweep.workers import Failure, Result, run_each

Options = argparse.Namespace


def _parse(arguments: Sequence[str] | None) -> Options:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sweep", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("ops", nargs="*", help="the ops to draw problems for; all if none is named")
    add("--mode", choices=_MODES, default="speed", help="what to do")
    add("--seed", type=int, default=0, help="of the draw")
    add("--count", type=int, default=200, help="problems to draw")
    add("--problem", action="append", help="run this, as printed, and draw nothing; may repeat")
    add("--ways", default="get,override", help=f"any of {','.join(speed.WAYS)}")
    add("--most-ms", type=float, default=4, help="bound on a batch's estimated time on an H100")
    add("--seconds", type=float, default=100, help="time limit of the measurements")
    add("--patience", type=float, default=60, help="seconds after which a problem has hung")
    add("--workers", type=int, default=0, help="first compile in this many processes")
    add("--compile-seconds", type=float, default=300, help="time limit of that")
    add("--lapack", action="store_true", help="judge even large matrices by CPU LAPACK")
    options = parser.parse_intermixed_args(arguments)
    options.ways = options.ways.split(",")
    timed_first = tuple(first_calls.ALLOWED_SECONDS)
    ops = timed_first if options.mode == "first-call" else OPS
    for given, known in (options.ops, ops), (options.ways, speed.WAYS):
        if unknown := set(given) - set(known):
            parser.error(f"unknown {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    if not options.most_ms >= 1e-4:
        parser.error("--most-ms must be at least 1e-4")
    try:
        options.problem = [Problem.parse(text) for text in options.problem or ()]
    except (ValueError, SyntaxError) as error:
        parser.error(f"a problem reads like 'qr f32 8x64x64 mode=r': {error}")
    return options


def _drawn(options: Options) -> list[Problem]:
    return options.problem or draw(options.ops or OPS, options.seed, options.count, options.most_ms)


def _compile_ahead(problems: list[Problem], ways: Sequence[str], options: Options) -> None:
    if not options.workers:
        return
    started, done = time.monotonic(), 0
    for problem, failure in run_each(
        partial(speed.compile_ahead, ways=ways),
        problems,
        seconds=options.compile_seconds,
        patience=options.compile_seconds,
        processes=options.workers,
    ):
        done += not failure
        if failure:
            print(f"{problem} | {failure}", flush=True)
    print(f"Compiled {done} of {len(problems)} in {time.monotonic() - started:.0f} s.", flush=True)


def _run(
    task: Callable[[Problem], Result], problems: list[Problem], options: Options
) -> list[tuple[Problem, Result | Failure]]:
    started, results = time.monotonic(), []
    limits = {"seconds": options.seconds, "patience": options.patience}
    for problem, result in run_each(task, problems, **limits):
        print(f"{time.monotonic() - started:5.1f}s  {problem} | {result}", flush=True)
        results.append((problem, result))
    print(f"\nRan {len(results)} of {len(problems)} in {time.monotonic() - started:.0f} s.")
    return results


def _list(options: Options) -> list[Verdict]:
    print(*_drawn(options), sep="\n")
    return []


def _speed(options: Options) -> list[Verdict]:
    problems = _drawn(options)
    _compile_ahead(problems, options.ways, options)
    print("Times are ms. ~ marks one that is scaled up from a slice of the batch.", flush=True)
    task = partial(speed.measure, ways=options.ways, always_lapack=options.lapack)
    results = _run(task, problems, options)
    print("The worst gaps to the fastest peer:", *worst_gaps(results), sep="\n    ")
    return speed_verdicts(results)


def _growth(options: Options) -> list[Verdict]:
    usual = map(Problem.parse, growth.USUAL)
    problems = options.problem or [each for each in usual if each.op in (options.ops or OPS)]
    # Not the tenfold ones, which would not fit the GPU side by side.
    _compile_ahead(problems, ["get"], options)
    return [growth.growth_verdict(_run(growth.measure_growth, problems, options))]


def _first_call(options: Options) -> list[Verdict]:
    series = []
    for op in options.ops or ("qr", "eigh"):
        drawn = problems_of(op, options.seed, options.most_ms)
        further = (each.shape for each in itertools.islice(drawn, first_calls.FURTHER_SIZES))
        series.append([Problem(op, "f32", shape) for shape in (first_calls.FIRST_SHAPE, *further)])
    task = partial(first_calls.time_first_calls, deadline=time.time() + options.seconds)
    patience, verdicts = options.seconds + options.patience, []
    for problems, seconds in run_each(
        task, series, seconds=2 * patience, patience=patience, processes=len(series)
    ):
        if isinstance(seconds, Failure):
            verdicts.append(Verdict(f"the first calls of {problems[0].op}: {seconds}", False))
        else:
            verdicts += first_calls.first_call_verdicts(problems, seconds)
    return verdicts


_MODES = {"speed": _speed, "growth": _growth, "first-call": _first_call, "list": _list}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    verdicts = _MODES[options.mode](options)
    for verdict in verdicts:
        print(verdict)
    return any(verdict.holds is False for verdict in verdicts)


if __name__ == "__main__":
    # If this is unset, Inductor moves Triton's cache in mid-process, away from what is compiled.
    home = Path(os.environ.get("TRITON_HOME", Path.home()))
    os.environ.setdefault("TRITON_CACHE_DIR", str(home / ".triton/cache"))
    # Each worker would start a pool of its own, whose start-up disturbs the timings.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    sys.exit(main())
