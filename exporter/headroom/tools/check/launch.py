"""Finds the server that a start runs, and reads it with the code that the daemon uses for a running one."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from headroom.core.launch import Launch
from headroom.core.releases import releases_named
from headroom.servers.command_line import parse_command
from headroom.servers.registry import SERVERS, read_launch, recognise
from headroom.servers.settings import Settings
from headroom.tools.check.shell import ASSIGNMENT, MAX_COMMANDS, script_commands
from headroom.tools.check.start import PLACEHOLDER, Start

_MAX_NESTING = 4
_MAX_WRAPPER_WORDS = 64
_MAX_TRIED_VARIABLES = 128
_SHELL = re.compile(r"(?:ba|da|a|z|k)?sh")
_WRAPPER = re.compile(
    r"exec|env|nohup|time|timeout|sudo|nice|stdbuf|setsid|numactl|taskset|tini|dumb-init|gosu|srun|uvx"
    r"|(?:uv|poetry|pipenv|pixi|conda|micromamba|headroom) run"
)
# If a setting is read differently with one of these in a placeholder's place, its value matters.
_TRIAL_VALUES = ("2", "0.5", "fp8", "float32")

_Command = tuple[Sequence[str], Mapping[str, str]]  # Its words, and the variables that are stated for it.


@dataclass(frozen=True, slots=True)
class ReadLaunch:
    launch: Launch
    environment: Mapping[str, str]  # Only what is stated.
    unresolved: tuple[str, ...] = ()  # Variables and files that bear on it, and cannot be seen from here.


def _repository_and_tag(image: str) -> tuple[str, str]:
    reference = image.partition("@")[0][-512:]
    repository = re.sub(r":[^/:]*$", "", reference)
    return repository, reference[len(repository) + 1 :]


def _with_image_release(launch: Launch, image: str | None, server: str) -> Launch:
    (repository, tag), pattern = _repository_and_tag(image or ""), SERVERS[server].release_images
    if pattern and re.fullmatch(pattern, repository) and (releases := releases_named(tag)):
        return replace(launch, plan=replace(launch.plan, releases=releases))
    return launch


def image_entrypoint(image: str) -> Sequence[str]:
    """The entrypoint of a known server's image, or nothing."""
    repository = _repository_and_tag(image)[0]
    images = (pair for server in SERVERS.values() for pair in server.images.items())
    return next((words for pattern, words in images if re.fullmatch(pattern, repository)), ())


def _script(start: Start, argv: Sequence[str]) -> tuple[str, Sequence[str]] | None:
    """The script that a command runs, and its arguments from `$0`."""
    if _SHELL.fullmatch(os.path.basename(argv[0])):
        for position, word in enumerate(argv[1:-1], 1):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                rest = argv[position + 1 :]
                rest = rest[1:] if rest[0] == "--" and rest[1:] else rest
                return rest[0], rest[1:]
        argv = next((argv[n:] for n in range(1, len(argv)) if not argv[n].startswith("-")), argv)
    elif not argv[0].endswith(".sh"):
        return None
    text = start.read_file(argv[0])
    return (text, argv) if text else None


def _unwrapped(start: Start, command: _Command, depth: int = 0) -> Iterator[_Command]:
    """A command, then each that it may run in turn."""
    argv, environment = command
    if not argv or depth > _MAX_NESTING:
        return
    yield command
    program = os.path.basename(argv[0])
    if ASSIGNMENT.fullmatch(argv[0]) or any(
        map(_WRAPPER.fullmatch, (program, " ".join([program, *argv[1:2]])))
    ):
        # A wrapper's own flags are not known, so its command may begin at any later word.
        for position, word in enumerate(argv[:_MAX_WRAPPER_WORDS]):
            if assignment := ASSIGNMENT.fullmatch(word):
                environment = {**environment, assignment[1]: assignment[3]}
            elif position and not word.startswith("-") and not _WRAPPER.fullmatch(word):
                yield from _unwrapped(start, (argv[position:], environment), depth + 1)
    elif script := _script(start, argv):
        inherited = whole_environment(start, environment)
        for words, variables in script_commands(script[0], inherited, script[1]):
            stated = {k: v for k, v in variables.items() if k in environment or inherited.get(k) != v}
            yield from _unwrapped(start, (words, stated), depth + 1)
    elif "entrypoint" in program and (usual := image_entrypoint(start.image or "")):
        yield [*usual, *argv[1:]], environment


def _commands(start: Start) -> Iterator[_Command]:
    yield from _unwrapped(start, ([*(start.entrypoint or ()), *start.args], start.environment))
    if start.entrypoint is None and (usual := image_entrypoint(start.image or "")):
        yield [*usual, *start.args], start.environment
        if not start.args:
            yield [*usual, "serve"], start.environment  # An image's default command, where it needs one.


def whole_environment(start: Start, stated: Mapping[str, str]) -> Mapping[str, str]:
    return {**os.environ, **stated} if start.image is None else stated


def _read(start: Start, server: str, command: _Command) -> ReadLaunch:
    argv, stated = command
    environment = whole_environment(start, stated)
    values = {*argv, *(word.partition("=")[2] for word in argv)}
    absent: list[str] = []

    def read_file(path: str) -> str:
        if not (text := start.read_file(path)) and path in values:
            absent.append(path)
        return text

    def read_with(name: str, value: str) -> Launch:
        def fill(text: str) -> str:
            return PLACEHOLDER.sub(lambda match: value if match[1] == name else match[0], text)

        variables = {key: fill(text) for key, text in environment.items()}
        return read_launch(server, Settings(list(map(fill, argv)), variables, start.read_file))

    launch = read_launch(server, Settings(argv, environment, read_file))
    # A word that is no flag's value may turn out to be any number of flags.
    loose = {
        match[1]
        for before, word in pairwise(argv)
        if (match := PLACEHOLDER.fullmatch(word)) and (not before.startswith("-") or "=" in before)
    }
    names = dict.fromkeys(name for text in (*argv, *stated.values()) for name in PLACEHOLDER.findall(text))
    variables = [
        f"${name}"
        for count, name in enumerate(names)
        if name in loose
        or count >= _MAX_TRIED_VARIABLES
        or any(read_with(name, value) != launch for value in _TRIAL_VALUES)
        if name not in PLACEHOLDER.findall(launch.model or "")
    ]
    files = [PLACEHOLDER.sub(r"$\1", path) for path in absent if path != launch.model and "://" not in path]
    launch = _with_image_release(launch, start.image, server)
    return ReadLaunch(launch, stated, tuple(dict.fromkeys([*start.unresolved, *variables, *files])))


def find_launch(start: Start) -> ReadLaunch | None:
    """None if it runs no server that headroom knows."""
    for command in islice(_commands(start), 4 * MAX_COMMANDS):
        program, _, args = parse_command(command[0])
        for server in SERVERS.values():
            if program == server.start_program and "--stop" not in args:
                return _read(start, server.name, command)
        if role := recognise(command[0], None):
            return _read(start, role.server, command)
    return None


def launch_as(start: Start, server: str) -> ReadLaunch:
    """Read a command that is not recognised as that of the given server."""
    usual = next(iter(SERVERS[server].images.values()), (server,))
    return _read(start, server, ([*(start.entrypoint or usual), *start.args], start.environment))
