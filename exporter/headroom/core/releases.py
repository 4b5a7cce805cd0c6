"""The releases of a server that a start may be running: one if that can be seen, and otherwise a range."""

import re
from typing import Literal, NamedTuple

Release = tuple[int, int, int]
Likelihood = Literal["never", "maybe", "always"]  # Of the releases in a range, how many do something.

_FIRST: Release = (0, 0, 0)
_LAST: Release = (10**4, 0, 0)
# Not `0.11.1rc2.dev12`: a build between releases may behave as either, and some are numbered 0.1.
_NUMBER = re.compile(
    r"[vV]?([0-9]{1,3})\.([0-9]{1,3})(?:\.([0-9]{1,3}))?(?:\.(?:post)?[0-9]{1,3})?(?:[-+_].*)?"
)


class Releases(NamedTuple):
    """From `since`, up to but without `before`."""

    since: Release = _FIRST
    before: Release = _LAST

    def narrowed(self, other: "Releases") -> "Releases":
        """Those that are in both. Evidence that contradicts what is known is ignored."""
        both = Releases(max(self.since, other.since), min(self.before, other.before))
        return both if both.since < both.before else self

    def within(self, since: Release = _FIRST, before: Release = _LAST) -> Likelihood:
        if self.before <= since or before <= self.since:
            return "never"
        return "always" if since <= self.since and self.before <= before else "maybe"

    def doing(self, *, always: "Releases", maybe: "Releases") -> Likelihood:
        """Of something that those in `always` are sure to do, and that the rest of `maybe` might."""
        if self.within(*always) == "always":
            return "always"
        return "never" if self.within(*maybe) == "never" else "maybe"

    @property
    def is_wide(self) -> bool:
        """Whether they differ by more than patches."""
        return self.before > (self.since[0], self.since[1] + 1, 0)

    def __str__(self) -> str:
        since, before = (".".join(map(str, release)) for release in self)
        if self.since == _FIRST:
            return "any release" if self.before == _LAST else f"any release before {before}"
        if self.before == _LAST:
            return f"any release from {since}"
        major, minor, patch = self.since
        is_one = self.before == (major, minor, patch + 1)
        return f"release {since}" if is_one else f"any release from {since} and before {before}"


ANY_RELEASE = Releases()


def releases_named(text: str) -> Releases | None:
    """What a version or an image's tag stands for: `0.11.2`, `v0.11.2-cu129`, or `0.11` for all of those."""
    if not (number := _NUMBER.fullmatch(text.strip())):
        return None
    major, minor = int(number[1]), int(number[2])
    if number[3] is None:
        return Releases((major, minor, 0), (major, minor + 1, 0))
    return Releases((major, minor, int(number[3])), (major, minor, int(number[3]) + 1))


def parse_releases(text: str) -> Releases:
    """Like `releases_named`, but raises ValueError."""
    if (releases := releases_named(text)) is None:
        raise ValueError("must be a release's number, like 0.11.2")
    return releases
