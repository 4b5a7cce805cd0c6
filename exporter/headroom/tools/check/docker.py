"""Reads `docker run` and `podman run`, and the settings that Compose shares with them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.text import decode_text
from headroom.core.units import MIB
from headroom.sources import procfs
from headroom.tools.check.shell import ASSIGNMENT
from headroom.tools.check.start import DEFAULT_SHM_BYTES, PLACEHOLDER, ContainerVolume, Start, docker_size

_ENGINES = ("docker", "podman", "nerdctl")
_SHORT_SWITCHES = "diPqt"
_SWITCH = re.compile(
    r"--(detach|disable-content-trust|env-host|help|http-proxy|init|interactive|no-\w+|oom-kill-disable|passwd"
    r"|privileged|publish-all|quiet|read-only(-tmpfs)?|replace|rmi?|rootfs|sig-proxy|tls-verify|tty"
    r"|unsetenv-all|use-api-socket)"
)
_LONG_NAMES = {"e": "--env", "m": "--memory", "v": "--volume", "w": "--workdir"}


def read_variables(file: Path) -> dict[str, str] | None:
    """The `NAME=value` lines of a file. None if it cannot be read."""
    try:
        content = procfs.read_bytes(file, MIB + 1) if file.is_file() else None
    except (OSError, ValueError):
        return None
    if content is None:
        return None
    if len(content) > MIB:
        raise InputError(f"{file} is larger than 1 MiB")
    lines = (line.strip().removeprefix("export ") for line in decode_text(content).splitlines())
    return {m[1]: _unquoted(m[3]) for line in lines if (m := ASSIGNMENT.fullmatch(line))}


def _unquoted(value: str) -> str:
    quoted = re.match(r"""(["'])(.*?)\1""", value)
    return quoted[2] if quoted else value.partition(" #")[0].strip()


def variables_of(entries: Iterable[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Entries such as `NAME=value`. A bare name passes its value on."""
    pairs = (entry.partition("=") for entry in entries)
    return {
        name: value if sign else inherited[name] for name, sign, value in pairs if sign or name in inherited
    }


def bind_or_volume(source: str | None, target: str, base: Path) -> ContainerVolume:
    """A source that is a name, not a path, is a volume that the engine keeps."""
    is_path = source and source.startswith(("/", ".", "~")) and not PLACEHOLDER.search(source)
    return ContainerVolume(target, base / os.path.expanduser(source) if source and is_path else None)


def short_volume(text: str, base: Path) -> ContainerVolume:
    """`[SOURCE:]TARGET[:OPTIONS]`."""
    source, target = text.split(":")[:2] if ":" in text else (None, text)
    return bind_or_volume(source, target, base)


def short_tmpfs(text: str) -> ContainerVolume:
    """`TARGET[:OPTIONS]`."""
    target, _, options = text.partition(":")
    size = _options(options).get("size", "%")
    return ContainerVolume(target, size=None if "%" in size else docker_size(size, "tmpfs"), in_memory=True)


def shm_bytes(size: int | None, ipc: str | None, volumes: Sequence[ContainerVolume]) -> int | None:
    """None where /dev/shm is the host's or another container's."""
    if mounted := [volume for volume in volumes if volume.path.rstrip("/") == "/dev/shm"]:
        return mounted[-1].size
    return (size or DEFAULT_SHM_BYTES) if ipc in (None, "", "private", "shareable") else None


def with_gpus(start: Start, request: str) -> Start:
    """`request` is `all`, a count, or `device=` and a list."""
    if listed := re.search(r"device=((?:[\w:-]+(?:,|$))+)", request.replace('"', "").replace("'", "")):
        ids = listed[1].rstrip(",")
        return start if ids == "all" else replace(start, devices=ids.count(",") + 1, device_ids=ids)
    count = re.search(r"(?:^|count=)([0-9]{1,4})(?:,|$)", request)
    return replace(start, devices=int(count[1]) if count else None)


def with_runtime_gpus(start: Start, runtime: str | None, devices: Sequence[str]) -> Start:
    """The GPUs of a container that does not ask for any by `--gpus`."""
    if named := [device.partition("=")[2] for device in devices if re.match(r"[\w.]+/gpu=", device)]:
        return with_gpus(start, f"device={','.join(named)}")
    visible = start.environment.get("NVIDIA_VISIBLE_DEVICES")
    if runtime == "nvidia" or visible:
        return with_gpus(start, "0" if visible in ("none", "void") else f"device={visible or 'all'}")
    is_accelerator = re.compile(r"/dev/(kfd|dri|neuron|nvidia|accel)").match
    return start if any(map(is_accelerator, devices)) else replace(start, devices=0)


def _options(text: str) -> dict[str, str]:
    return dict(option.partition("=")[::2] for option in text.split(","))


def _mount(text: str) -> ContainerVolume:
    options = _options(text)
    target = options.get("target") or options.get("dst") or options.get("destination") or ""
    if options.get("type") == "tmpfs":
        return ContainerVolume(target, size=docker_size(options.get("tmpfs-size"), "--mount"), in_memory=True)
    return bind_or_volume(options.get("source") or options.get("src"), target, Path())


def _split(words: Sequence[str]) -> tuple[dict[str, list[str]], str, list[str]]:
    """The values of each flag, the image, and the words after it."""
    flags: dict[str, list[str]] = defaultdict(list)
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            return flags, word, list(rest)
        if word.startswith("--"):
            name, sign, value = word.partition("=")
            if word != "--":
                flags[name].append(value if sign or _SWITCH.fullmatch(name) else next(rest, ""))
        elif short := word[1:].lstrip(_SHORT_SWITCHES):
            flags[_LONG_NAMES.get(short[0], short[0])].append(short[1:].removeprefix("=") or next(rest, ""))
    raise InputError("the command names no image")


def read_docker_run(words: Sequence[str]) -> Start | None:
    """None if the command runs no container."""
    head = [word if ASSIGNMENT.fullmatch(word) else os.path.basename(word) for word in words]
    engine = next(
        (n for n, word in enumerate(head) if word != "sudo" and "=" not in word and word[:1] != "-"), 0
    )
    if head[engine] not in _ENGINES or "run" not in words[engine:]:
        return None
    flags, image, args = _split(words[words.index("run", engine) + 1 :])
    last = {name: values[-1] for name, values in flags.items()}
    environment: dict[str, str] = {}
    for file in flags["--env-file"]:
        if (variables := read_variables(Path(file))) is None:
            raise InputError(f"cannot read --env-file {file}")
        environment |= variables
    volumes = [
        *(short_volume(text, Path()) for text in flags["--volume"]),
        *map(_mount, flags["--mount"]),
        *map(short_tmpfs, flags["--tmpfs"]),
    ]
    start = Start(
        image=image,
        entrypoint=list(filter(None, [last["--entrypoint"]])) if "--entrypoint" in last else None,
        args=args,
        environment=environment
        | variables_of(flags["--env"], {**os.environ, **variables_of(words[:engine], {})}),
        directory=last.get("--workdir", "/"),
        volumes=volumes,
        memory_bytes=docker_size(last.get("--memory"), "--memory"),
        shm_bytes=shm_bytes(docker_size(last.get("--shm-size"), "--shm-size"), last.get("--ipc"), volumes),
    )
    if "--gpus" in last or "--privileged" in last:
        return with_gpus(start, last.get("--gpus", "all"))
    return with_runtime_gpus(start, last.get("--runtime"), flags["--device"])
