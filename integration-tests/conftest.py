import os
import shutil
import subprocess
import sysconfig
import venv
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from registry.dispatch import forget
from registry.plugins import installed

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    # The test session may be interpreting kernels; a user's shell is not.
    hidden = ("TRITON_INTERPRET", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree, committed to a git repository outside the checkout."""
    target = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    run("git", "init", cwd=target)
    run("git", "add", ".", cwd=target)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Snapshot", cwd=target)
    return target


@pytest.fixture(scope="session")
def third_party(tmp_path_factory):
    """Links to this environment's packages, except ours. That spares installing torch again."""
    links, site = tmp_path_factory.mktemp("third-party"), Path(sysconfig.get_path("purelib"))
    ours = [dist for dist in distributions(path=[str(site)]) if dist.version.endswith("+src")]
    our_entries = {file.parts[0] for dist in ours for file in dist.files}
    for entry in site.iterdir():
        if entry.name not in our_entries:
            (links / entry.name).symlink_to(entry)
    return links


@pytest.fixture
def python(tmp_path, third_party):
    """Runs the Python of a new environment that has nothing of ours, outside the checkout."""
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (site / "third-party.pth").write_text(str(third_party))
    return lambda *arguments: run(home / "bin/python", *arguments, cwd=tmp_path)


class KernelCall(NamedTuple):
    impl: str
    op: str
    dtype: torch.dtype
    succeeded: bool


@pytest.fixture
def kernel_calls():
    """Every call that a plugin gets during the test."""
    calls = []

    def load_recording(offer):
        function = offer.load()

        def recording(x, *args, **kwargs):
            call = KernelCall(offer.name, offer.op, x.dtype, succeeded=False)
            try:
                results = function(x, *args, **kwargs)
                call = call._replace(succeeded=True)
                return results
            finally:
                calls.append(call)

        return recording

    forget()
    installed().implementations = [
        offer if offer.name == "torch" else replace(offer, load=partial(load_recording, offer))
        for offer in installed().implementations
    ]
    yield calls
    forget()
