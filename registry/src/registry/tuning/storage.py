"""The tuning file: JSON with a format version, the software that was timed, and measurements."""

import json
import os
import tempfile
import warnings
from collections.abc import Collection, Sequence
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from registry.hardware import Hardware
from registry.tuning.table import Measurement, Table

VERSION = 1
PATH_VARIABLE = "KERNEL_REGISTRY_TUNING"
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class TuningWarning(UserWarning):
    """The tuning file is damaged or stale, and is ignored."""


class _Stale(Exception):
    """The file is sound, but for other software."""


def tuning_path() -> Path | None:
    """None if the variable is set but empty, which switches tuning off."""
    if PATH_VARIABLE in os.environ:
        return Path(os.environ[PATH_VARIABLE]) if os.environ[PATH_VARIABLE] else None
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "kernel-registry", "tuning.json")


def software(implementations: Collection[str]) -> dict[str, str | None]:
    """The version of all that the times depend on. An implementation is named as its package."""
    names = sorted({"torch", "triton", *implementations})
    return {name: next((d.version for d in distributions(name=name)), None) for name in names}


def load(path: Path | None, implementations: Collection[str]) -> Table:
    """The stored table, or an empty one, with a warning if a file is there but of no use."""
    if path is None:
        return Table()
    try:
        return Table(_parse(json.loads(path.read_bytes()), implementations), path)
    except (FileNotFoundError, NotADirectoryError):
        return Table()
    except _Stale as reason:
        fault = f"is stale: {reason}"
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except _DAMAGE as error:
        fault = f"is damaged: {type(error).__name__}: {error}"
    message = f"the tuning file {path} {fault}. It is ignored; run `python -m registry tune`."
    warnings.warn(message, TuningWarning, stacklevel=2)
    return Table()


def _parse(stored: Any, implementations: Collection[str]) -> list[Measurement]:
    if stored["version"] != VERSION:
        raise _Stale(f"its format is version {stored['version']!r}, not {VERSION}")
    then, now = stored["software"], software(implementations)
    for name in sorted(then.keys() | now.keys()):
        before, after = (versions.get(name, "absent") for versions in (then, now))
        if before != after:
            raise _Stale(f"{name} was {before or 'absent'} and is now {after or 'absent'}")
    return [_measurement(**entry) for entry in stored["measurements"]]


def _measurement(hardware: Any, shape: Any, milliseconds: Any, **fields: Any) -> Measurement:
    if not all(type(size) is int and 0 < size < 2**63 for size in shape):
        raise ValueError(f"{shape!r} is no shape")
    times = {name: float(time) for name, time in milliseconds.items()}
    if fields["winner"] not in times:
        raise ValueError(f"the winner {fields['winner']!r} has no time")
    fields |= {"shape": tuple(shape), "rejected": dict(fields["rejected"])}
    return Measurement(hardware=Hardware(**hardware), milliseconds=times, **fields)


def check_writable(path: Path) -> None:
    """Raises now, and not after minutes of measuring."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OSError(f"the tuning file {path} cannot be written; set {PATH_VARIABLE}")


def save(path: Path, measurements: Sequence[Measurement], implementations: Collection[str]) -> None:
    """A reader sees the old file or the new one, never a part."""
    stored = {
        "version": VERSION,
        "software": software(implementations),
        "measurements": [asdict(measurement) for measurement in measurements],
    }
    path = path.resolve()  # Replacing a link would leave its target as it was.
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with draft.open("w") as file:
            json.dump(stored, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
