"""Rewrites the manual's reference from the code. With --check, exits 1 if a page is stale instead."""

import sys
from pathlib import Path

from generator import alerts, commands, metrics, settings

REFERENCE = Path(__file__).resolve().parent / "reference"
NOTICE = "<!-- Written by scripts/generate. Change the code, not this page. -->"
PAGES = {"alerts.md": alerts, "commands.md": commands, "metrics.md": metrics, "settings.md": settings}


def main(check: bool) -> int:
    pages = {REFERENCE / name: "\n\n".join([NOTICE, *page.blocks()]) + "\n" for name, page in PAGES.items()}
    stale = [path for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text]
    for path in stale:
        name = f"docs/reference/{path.name}"
        print(f"{name} is stale: run scripts/generate" if check else f"wrote {name}")
        if not check:
            path.write_text(pages[path], "utf-8")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main(check=sys.argv[1:] == ["--check"]))
