"""Each documented way to install, followed by real use."""

import tomllib

RUN_THE_KERNELS = """
import sys, torch, registry, registry.testing
assert registry.__file__.startswith(sys.prefix)
if not torch.cuda.is_available():
    registry.testing.interpret()
A = torch.randn(2, 40, 140, device="cuda" if torch.cuda.is_available() else "cpu")
registry.testing.assert_qr_accurate(A, *registry.get("geqrf", impl="qr-householder")(A))
"""

PRINT_THE_NAMES = "import registry; print(*{record.name for record in registry.implementations()})"

USE_THE_EXAMPLE = """
import torch, registry
for shape in (5, 1, 7), (5, 2, 7), (5, 7, 1):
    A = torch.randn(shape)
    torch.testing.assert_close(registry.get("geqrf")(A), torch.geqrf(A), check_stride=True)
    print(registry.explain("geqrf", A).winner)
"""


def test_everything_from_a_git_url(python, repository):
    python("-m", "pip", "install", f"git+{repository.as_uri()}")
    projects = repository.glob("packages/*/pyproject.toml")
    plugins = {tomllib.loads(project.read_text())["project"]["name"] for project in projects}
    assert set(python("-c", PRINT_THE_NAMES).split()) == {"torch", *plugins}
    assert "selected:" in python("-m", "registry", "demo")
    python("-c", RUN_THE_KERNELS)


def test_one_plugin_and_the_core_from_wheels(python, repository, tmp_path):
    members = [repository / "registry", repository / "packages/qr-householder"]
    python("-m", "pip", "wheel", "--no-deps", "-w", "dist", *members)
    python("-m", "pip", "install", "--no-index", "-f", "dist", "qr-householder==0.1.0+src")
    assert set(python("-c", PRINT_THE_NAMES).split()) == {"torch", "qr-householder"}
    python("-c", RUN_THE_KERNELS)


def test_the_example_plugin_is_selected_for_its_shapes_only(python, repository):
    python("-m", "pip", "install", repository / "registry", repository / "docs/example-plugin")
    assert python("-c", USE_THE_EXAMPLE).split() == ["qr-one-row", "torch", "torch"]
