"""Draws both dashboards with Grafana's own libraries, and fails if any text is cut."""

import argparse
import json
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from headroom.tools.dashboards import render
from rigs.browser import chromium
from rigs.small_fleet import HOST_INSTANCE, POD_INSTANCE, small_fleet

BUNDLE = Path(__file__).parent / "draw/bundle"
WIDTHS = {1366: 1366, 1920: 1620}  # Of the screen and the dashboard: on a wide one, Grafana docks its menu.
PLAY_SECONDS = 150


class _QuietBundle(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def draw(page, output, query, instances):
    """Yield each fault that is found."""
    fleet, instance = map(json.loads, render().values())
    views = {"fleet": {"board": fleet}}
    views |= {name: {"board": instance, "instance": label} for name, label in instances.items()}
    for name, view in views.items():
        for screen, width in WIDTHS.items():
            drawn = page.evaluate("request => draw(request)", query | view | {"width": width})
            page.set_viewport_size({"width": width, "height": drawn["height"]})
            page.wait_for_load_state("networkidle")
            page.screenshot(path=output / f"{name}-{screen}.png")
            if (name, screen) == ("fleet", 1366):  # The manual's picture.
                page.screenshot(
                    path=output / "fleet-dashboard.png", clip={"x": 0, "y": 0, "width": width, "height": 768}
                )
            print(output / f"{name}-{screen}.png", flush=True)
            yield from (f"{name} at {screen} px cuts {cut}" for cut in page.evaluate("findCuts()"))
        yield from (f"{name} has a link with a gap: {x}" for x in drawn["links"] if "${" in x or "=&" in x)


def main():
    parser = argparse.ArgumentParser(prog="scripts/draw-dashboards", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/dashboards"), help="the pictures' folder")
    parser.add_argument("--prometheus", metavar="URL", help="one to draw from, in place of a staged fleet")
    parser.add_argument("--instance", action="append", default=[], help="one to draw, of that Prometheus")
    parser.add_argument("--seconds", type=int, default=PLAY_SECONDS, help="the time range")
    parser.add_argument("--end", type=int, help="its end, in seconds since 1970; now by default")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        instances = {f"instance-{number}": label for number, label in enumerate(args.instance)}
        if not args.prometheus:
            fleet = cleanup.enter_context(
                small_fleet(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
            )
            fleet.play(args.seconds)
            args.prometheus, instances = fleet.prometheus.url, {"pod": POD_INSTANCE, "host": HOST_INSTANCE}
        query = {"prometheus": args.prometheus, "end": args.end or int(time.time()), "seconds": args.seconds}
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietBundle, directory=BUNDLE))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, faults = cleanup.enter_context(chromium()).new_page(locale="en-US"), []
        page.set_default_timeout(300_000)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        if not faults:
            faults += list(draw(page, args.output, query, instances))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
