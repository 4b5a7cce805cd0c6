"""Writes the dashboards, into `json/` or into the folders given."""

import sys
from pathlib import Path

from generator import fleet, instance
from generator.board import to_json

FOLDER = Path(__file__).resolve().parent / "json"

if __name__ == "__main__":
    for folder in list(map(Path, sys.argv[1:])) or [FOLDER]:
        for board in (fleet.build(), instance.build()):
            (folder / f"{board.build().uid}.json").write_text(to_json(board))
