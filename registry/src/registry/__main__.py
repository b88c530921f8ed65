"""`python -m registry list | explain | demo | tune`."""

import argparse
import ast
import functools
import warnings

import torch
from torch._subclasses import FakeTensorMode

from registry import PluginWarning, TuningWarning, demo, explain, implementations
from registry.plugins import installed
from registry.tuning.measuring import tune


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.split("x")
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 40x176x176, not {text!r}")
    return tuple(map(int, sizes))


def _option(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected an option such as mode=r, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def _dtype(text: str) -> torch.dtype:
    dtype = getattr(torch, text, None)
    if not isinstance(dtype, torch.dtype):
        raise argparse.ArgumentTypeError(f"expected a dtype such as float32, not {text!r}")
    return dtype


def _device(text: str) -> torch.device:
    try:
        device = torch.device(text)
    except RuntimeError:
        raise argparse.ArgumentTypeError(
            f"expected a device such as cuda:0, not {text!r}"
        ) from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise argparse.ArgumentTypeError(f"torch finds no GPU {text} on this machine")
    return device


def _list(arguments: argparse.Namespace) -> None:
    names: dict[str, list[str]] = {}
    for offer in implementations(arguments.op):
        names.setdefault(offer.op, []).append(offer.name)
    for op, offers in names.items():
        print(f"{op}: {', '.join(offers)}")
    for name, failure in installed().failures.items():
        print(f"{name} failed to load: {failure}")


def _explain(arguments: argparse.Namespace) -> None:
    empty = functools.partial(torch.empty, dtype=arguments.dtype, device=arguments.device)
    with FakeTensorMode():
        tensors = list(map(empty, arguments.shapes))
    print(explain(arguments.op, *tensors, **dict(arguments.option)))


def _tune(arguments: argparse.Namespace) -> None:
    gpu = arguments.device if arguments.device.type == "cuda" else -1
    # The stopwatch times the current GPU, and a file that is of no use is about to be replaced.
    with torch.cuda.device(gpu), warnings.catch_warnings(action="ignore", category=TuningWarning):
        tune(arguments.ops, arguments.device)


def _parser() -> argparse.ArgumentParser:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser("python -m registry")
    commands = parser.add_subparsers(required=True, dest="command")

    command = commands.add_parser("list", help="show the installed implementations")
    command.add_argument("op", nargs="?")
    command.set_defaults(run=_list)

    command = commands.add_parser("explain", help="show what a call would run, and why")
    command.add_argument("op")
    command.add_argument(
        "shapes", type=_shape, nargs="+", help="such as 40x176x176, for each tensor"
    )
    command.add_argument(
        "--option", type=_option, action="append", default=[], help="such as mode=r or size=8,8"
    )
    command.add_argument("--dtype", type=_dtype, default="float32")
    command.add_argument("--device", type=_device, default=device)
    command.set_defaults(run=_explain)

    command = commands.add_parser("demo", help="factor covariance matrices, beside torch")
    command.set_defaults(run=lambda arguments: demo.run())

    command = commands.add_parser("tune", help="time the implementations, and store the winners")
    command.add_argument("ops", nargs="*", metavar="op", help="all that can be tuned, by default")
    command.add_argument("--device", type=_device, default=device)
    command.set_defaults(run=_tune)
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_args(argv)
    try:
        # Each command lists the broken plugins itself.
        with warnings.catch_warnings(action="ignore", category=PluginWarning):
            arguments.run(arguments)
    except (LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
