"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import dpm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: code for page in PAGES if (code := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})
    assert capsys.readouterr().out


def test_every_public_name_is_listed():
    listed = set(re.findall(r"`(?:dpm\.)?(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert [name for name in dpm.__all__ if name not in listed or not getattr(dpm, name).__name__] == []


def test_links():
    links = [page.parent / target for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []
