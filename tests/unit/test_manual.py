"""The manual: its generated pages are fresh, and every link and mention of a page leads somewhere."""

import os
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
NOT_OURS = {"__pycache__", "build", "dist", "node_modules", "shared", "venv"}
MARKDOWN = MarkdownIt().enable("table")


def files_under(root):
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in NOT_OURS and not name.startswith(".")]
        yield from (Path(folder, name) for name in names)


@cache
def tokens_of(page):
    return MARKDOWN.parse(page.read_text("utf-8"))


def links_in(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [link for link in links if link and not urlsplit(link).scheme]


def anchors_in(page):
    """As GitHub makes them from headings."""
    seen = Counter()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def target_of(page, link):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def broken_links(root):
    for page in (file for file in files_under(root) if file.suffix == ".md"):
        for link in links_in(page):
            target, anchor = target_of(page, link), urlsplit(link).fragment
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                yield f"{page.relative_to(root)}: {link}"


def test_the_reference_is_fresh():
    done = subprocess.run(
        [sys.executable, ROOT / "docs/generate.py", "--check"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_every_relative_link_and_anchor_leads_somewhere():
    assert list(broken_links(ROOT)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "a.md").write_text(
        "# It's `a`\n\n[1](#its-a) [2](#b) ![3](c.png) `[4](d.md)`\n\n| x |\n|---|\n| [5](a.md#e) |\n"
    )
    assert list(broken_links(tmp_path)) == ["a.md: #b", "a.md: c.png", "a.md: a.md#e"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target_of(index, link) for link in links_in(index)}
    assert {page.resolve() for page in (ROOT / "docs").rglob("*.md") if page != index} - listed == set()


def test_every_page_that_a_file_mentions_exists():
    missing = [
        f"{file.relative_to(ROOT)}: {page}"
        for file in files_under(ROOT)
        if file.is_file()
        for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text("utf-8", "replace"))
        if not (ROOT / page).exists()
    ]
    assert missing == []
