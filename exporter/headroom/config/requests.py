"""The `requests` section: where request sizes come from, and how their limit is learnt."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from headroom.core.errors import InputError
from headroom.core.units import HOUR, MINUTE, Duration, Size, format_size
from headroom.traffic.probe.target import DEFAULT_MAX, LARGEST_MAX, masked, parse_header, parse_target
from headroom.traffic.template import compile_format

Platform = Literal["sagemaker-realtime", "sagemaker-serverless", "sagemaker-async", "cloud-run"]
Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]

MAX_ACCESS_LOGS = 32
MAX_PROBE_URLS = 8
DEFAULT_WINDOW = Duration(5 * MINUTE)
DEFAULT_PROBE_MAX = Size(DEFAULT_MAX)


class RequestsConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    access_logs: tuple[Path, ...] = ()  # Up to 32 files to read sizes from.
    # As in nginx's or Envoy's own configuration, in up to 4,096 characters. Tried before the known formats.
    log_format: str | None = None
    listen: str | None = None  # Where datagrams arrive: HOST:PORT (UDP) or unix:PATH.
    max_endpoints: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50  # The most paths that get a label.
    window: Duration = DEFAULT_WINDOW  # What counts as recent, from 1m to 1h.

    limit: Size | None = None  # The limit that is meant, in place of what the server's settings say.
    platform: Platform | None = None  # A platform that caps requests before they reach the server.

    probe_urls: tuple[str, ...] = ()  # Up to 8 URLs to probe, differing in more than the query.
    probe_headers: tuple[str, ...] = ()  # `Name: value`, or `@FILE`, read for each probe. Sent to every URL.
    probe_max: Size = DEFAULT_PROBE_MAX  # The largest body that a probe sends.

    near_limit_ratio: Ratio = 0.8  # Warn when an accepted request reaches this share of the enforced limit.
    # Warn when the enforced limit is below this share of the configured one. It allows for MB meant as MiB.
    mismatch_ratio: Ratio = 0.9
    page_rejections: Annotated[int, msgspec.Meta(ge=2)] = 5  # Page on this many recent 413s at an endpoint.
    page_rejected_ratio: Ratio = 0.05  # Page only if 413s are also this share of its requests.

    def __post_init__(self) -> None:
        if self.listen is not None and not re.fullmatch(r"unix:.+|\S*:[1-9]\d{0,4}", self.listen):
            raise ValueError("listen must look like 127.0.0.1:9514 or unix:/run/headroom/requests.sock")
        if not MINUTE <= self.window <= HOUR:
            raise ValueError("window must be from 1m to 1h")
        if self.limit == 0:
            raise ValueError("limit must be above 0; leave it out if there is none")
        if len(self.access_logs) > MAX_ACCESS_LOGS:
            raise ValueError(f"access_logs takes at most {MAX_ACCESS_LOGS} files")
        try:
            if self.log_format is not None:
                compile_format(self.log_format)
        except ValueError as error:
            raise ValueError(f"log_format cannot be used: {error}") from None
        self._check_probe()

    def _check_probe(self) -> None:
        if not 1 <= self.probe_max <= LARGEST_MAX:
            raise ValueError(f"probe_max must be from 1 byte to {format_size(LARGEST_MAX)}")
        if len(self.probe_urls) > MAX_PROBE_URLS:
            raise ValueError(f"probe_urls takes at most {MAX_PROBE_URLS} URLs")
        inline_headers = [header for header in self.probe_headers if not header.startswith("@")]
        for name, parse, items in (
            ("probe_urls", parse_target, self.probe_urls),
            ("probe_headers", parse_header, inline_headers),
        ):
            try:
                for item in items:
                    parse(item)
            except InputError as error:
                raise ValueError(f"{name} cannot be used: {error}") from None
        if len({masked(parse_target(url)).url for url in self.probe_urls}) < len(set(self.probe_urls)):
            raise ValueError(
                "probe_urls has URLs that differ only in a query, a login or an identifier; keep one"
            )
