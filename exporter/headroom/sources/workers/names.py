"""Decides which processes are workers, and gives each a name that outlives it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from headroom.config.workers import WORKER_NAME, Workers
from headroom.servers.command_line import parse_command
from headroom.servers.declaration import Role
from headroom.servers.registry import recognise
from headroom.sources.workers.processes import Process

MAX_PROGRAM_NAMES = 64  # Further programs in a watched tree are all called "process".
MATCHED_END_LENGTH = 2048  # Of each end of a command line. A pattern holds the interpreter while it runs.

Identity = tuple[int, int]


@dataclass(slots=True)
class Member:
    """A process that counts as a worker, and the PIDs of the helpers that it has started."""

    process: Process
    role: Role  # Its `server` is empty for a process that only the user's settings name.
    container: str = ""  # On a node, what its name begins with.
    name: str = ""
    helpers: list[int] = field(default_factory=list)
    slot: str | None = None


class WorkerRegistry:
    """Keeps the list of workers and their names from one scan of the processes to the next."""

    def __init__(self, settings: Workers, read_variable: Callable[[int, str], str | None]) -> None:
        self._settings = settings
        self._read_variable = read_variable
        self._roots: set[Identity] | None = None
        self._in_tree: set[Identity] = set()
        self._members: dict[Identity, Member] = {}
        self._roles: dict[Process, Role | None] = {}
        self._program_names: set[str] = set()
        self.unlisted = 0

    def update(
        self,
        processes: Mapping[int, Process],
        own_pid: int,
        container_of: Callable[[int], str] = lambda _: "",
    ) -> list[Member]:
        """Every worker, each parent before its children."""
        if self._roots is None:
            self._roots = {processes[pid].identity for pid in self._settings.pids if pid in processes}
        members = self._select(processes, own_pid, self._roots)
        for member in members:
            member.container = container_of(member.process.pid)
        self._name(members)
        self._members = {member.process.identity: member for member in members}
        return members

    def inherit(self, previous: "WorkerRegistry") -> None:
        """Keep the names, and the trees that are still asked for. Every role is decided afresh."""
        self._members = previous._members
        if self._settings.pids == previous._settings.pids:
            self._roots, self._in_tree = previous._roots, previous._in_tree

    def may_want(self, process: Process) -> bool:
        """Whether a process that descends from no worker could change the roster."""
        return bool(self.unlisted or self._role(process, None, wanted=False))

    def missing_roots(self) -> list[int]:
        alive = {pid for pid, _ in self._in_tree}
        return [pid for pid in self._settings.pids if pid not in alive]

    def _select(self, processes: Mapping[int, Process], own_pid: int, roots: set[Identity]) -> list[Member]:
        children: defaultdict[int | None, list[Process]] = defaultdict(list)
        for process in sorted(processes.values(), key=lambda p: (p.start_ticks, p.pid), reverse=True):
            children[process.parent if process.parent in processes else None].append(process)

        members: list[Member] = []
        in_tree: set[Identity] = set()
        roles: dict[Process, Role | None] = {}
        self.unlisted = 0
        pending: list[tuple[Process, Member | None, bool]] = [(p, None, False) for p in children[None]]
        while pending:
            process, owner, wanted = pending.pop()
            # An orphan stays in the tree that it was born into.
            wanted = wanted or process.identity in roots or process.identity in self._in_tree
            if wanted:
                in_tree.add(process.identity)
            if process.pid == own_pid:
                owner, wanted = None, False
            else:
                role = roles[process] = self._role(process, owner, wanted)
                if role and len(members) < self._settings.limit:
                    owner = Member(process, role)
                    members.append(owner)
                elif role:
                    self.unlisted += 1
                elif owner:
                    owner.helpers.append(process.pid)
            pending += [(child, owner, wanted) for child in children.get(process.pid, ())]
        self._in_tree, self._roles = in_tree, roles
        return members

    def _role(self, process: Process, owner: Member | None, wanted: bool) -> Role | None:
        known = self._members.get(process.identity)
        if known and known.process.argv == process.argv and self._roles:
            return known.role  # Even if its launcher has died.
        if not owner and not wanted and process in self._roles:
            return self._roles[process]
        if role := self._from_patterns(process):
            return role
        under_server = owner.role if owner and owner.role.server else None
        may_be_server = wanted or under_server or self._settings.discover
        if may_be_server and (role := recognise(process.argv, under_server)):
            return role
        return Role("", self._program_name(process)) if wanted and not under_server else None

    def _from_patterns(self, process: Process) -> Role | None:
        for pattern in self._settings.patterns:
            # The kernel cuts a process's name to 15 characters; its first argument has the rest.
            names = (process.name, *(argument.rpartition("/")[2] for argument in process.argv[:1]))
            if pattern.process and not any(re.fullmatch(pattern.process, name) for name in names):
                continue
            if not pattern.command_line or _is_found(pattern.command_line, process.argv):
                return Role("", pattern.name)
        return None

    def _program_name(self, process: Process) -> str:
        # A title that a process gave itself may hold anything, a secret included.
        candidates = (
            parse_command(process.argv).program,
            re.sub(r"[^A-Za-z0-9_.-]+", "_", process.name).strip("_.-"),
        )
        name = next((name for name in candidates if re.fullmatch(WORKER_NAME, name)), "process")
        if len(self._program_names) < MAX_PROGRAM_NAMES:
            self._program_names.add(name)
        return name if name in self._program_names else "process"

    def _name(self, members: list[Member]) -> None:
        for member in members:
            known = self._members.get(member.process.identity)
            if known and (known.role, known.container) == (member.role, member.container):
                member.name, member.slot = known.name, known.slot
        taken = {member.name for member in members}
        for member in members:
            if not member.name:
                prefix = member.container and f"{member.container}/"
                names = ((prefix + name, slot) for name, slot in self._names_for(member))
                member.name, member.slot = next(pair for pair in names if pair[0] not in taken)
                taken.add(member.name)

    def _names_for(self, member: Member) -> Iterator[tuple[str, str | None]]:
        """The names that a member could take, best first, each with the slot that it states."""
        role = member.role
        slot = role.slot
        if slot is None and role.slot_variable:
            value = self._read_variable(member.process.pid, role.slot_variable) or ""
            slot = value if re.fullmatch(r"[0-9]{1,4}", value) else None
        if slot is None and not role.launcher:
            return ((f"{role.name}-{number}", str(number)) for number in itertools.count())
        name = role.name if slot is None else f"{role.name}-{slot}"
        return itertools.chain([(name, slot)], ((f"{name}.{number}", slot) for number in itertools.count(2)))


def _is_found(pattern: str, argv: tuple[str, ...]) -> bool:
    text = " ".join(argv)
    if len(text) > 2 * MATCHED_END_LENGTH:  # Java has its class last, after a long class path.
        text = f"{text[:MATCHED_END_LENGTH]} {text[-MATCHED_END_LENGTH:]}"
    # A leading .* finds nothing more, and repeats the search from every position.
    return bool(re.search(re.sub(r"^\^?\.\*[?+]?", "", pattern), text))
