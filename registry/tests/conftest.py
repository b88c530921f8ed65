import importlib
import sys
import textwrap
from importlib.metadata import distributions

import pytest

from registry import plugins
from registry.dispatch import forget

HEADER = "import torch\nfrom registry import Implementation, Op, hookimpl\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, source)` writes a distribution. The registry sees only those written here."""

    def entry_points(group):
        found = distributions(path=[str(tmp_path)])
        return [entry for dist in found for entry in dist.entry_points.select(group=group)]

    def write(name, source):
        module = name.replace("-", "_")
        (tmp_path / f"{module}.py").write_text(HEADER + textwrap.dedent(source))
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[kernel_registry]\nplugin = {module}\n")
        sys.modules.pop(module, None)
        importlib.invalidate_caches()
        forget()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "entry_points", entry_points)
    forget()
    yield write
    forget()


@pytest.fixture
def offer(install):
    """`offer(name, fields)` installs a `geqrf` that returns its own name."""

    def write(name, fields="", *, op="geqrf", called=None):
        install(
            name,
            f"""
            def run(A, **options):
                return {name!r}

            @hookimpl
            def kernel_implementations():
                return [Implementation({op!r}, {called or name!r}, lambda: run, {fields})]
            """,
        )

    return write


@pytest.fixture
def opaque(install):
    """Installs "opaque", which computes every op by torch, and returns its (op, shape) calls.

    Like a kernel, it needs real memory and leaves no trace in autograd.
    """
    install(
        "opaque",
        """
        from registry.ops import BUILT_IN

        calls = []

        def implement(op):
            def run(*args, **kwargs):
                x = args[0] if args else kwargs["A"]
                assert x.data_ptr() >= 4096 or not x.numel()
                calls.append((op.name, tuple(x.shape)))
                with torch.no_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(False):
                    return op.fallback(*args, **kwargs)

            return Implementation(op.name, "opaque", lambda: run)

        @hookimpl
        def kernel_implementations():
            return [implement(op) for op in BUILT_IN]
        """,
    )
    return importlib.import_module("opaque").calls
