"""The manual's code runs, and its local links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
READMES = [ROOT / "registry/README.md", *sorted(ROOT.glob("packages/*/README.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=name)
def test_examples_run(page):
    for example in examples(page):
        exec(example, {})


@pytest.mark.parametrize("page", MANUAL + READMES, ids=name)
def test_links_exist(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
