"""Decides which processes are workers, and gives each a name that outlives it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from headroom.config.workers import Workers
from headroom.servers.command_line import is_python
from headroom.servers.declaration import Role
from headroom.servers.registry import recognise
from headroom.sources.workers.processes import Identity, Process
from headroom.sources.workers.programs import Vocabulary, program_name

MATCHED_END_LENGTH = 2048  # Of each end of a command line. A pattern holds the interpreter while it runs.


@dataclass(slots=True)
class Member:
    """A process that counts as a worker, and the PIDs of the helpers that it has started."""

    process: Process
    role: Role  # Its `server` is empty for a process that only the user's settings name.
    container: str = ""  # On a node, what its name begins with.
    name: str = ""
    helpers: list[int] = field(default_factory=list)
    slot: str | None = None
    unrecognised: bool = False  # It is a worker only for what it holds.


class WorkerRegistry:
    """Keeps the list of workers and their names from one scan of the processes to the next."""

    def __init__(self, settings: Workers, read_variable: Callable[[int, str], str | None]) -> None:
        self._settings = settings
        self._read_variable = read_variable
        self._roots: set[Identity] | None = None
        self._in_tree: set[Identity] = set()
        self._members: dict[Identity, Member] = {}
        self._roles: dict[Process, Role | None] = {}
        self._starters: dict[Identity, Role] = {}
        self._programs, self._deployments = Vocabulary(), Vocabulary()
        self.unlisted = 0

    def update(
        self,
        processes: Mapping[int, Process],
        own_pid: int,
        container_of: Callable[[int], str] = lambda _: "",
        large: Collection[Identity] = (),
    ) -> list[Member]:
        """Every worker, each parent before its children. Those in `large` are workers whatever they run."""
        if self._roots is None:
            self._roots = {processes[pid].identity for pid in self._settings.pids if pid in processes}
        members = self._select(processes, own_pid, self._roots, large)
        if self._find_starters(members, processes):
            members = self._select(processes, own_pid, self._roots, large)
        for member in members:
            member.container = container_of(member.process.pid)
        self._name(members)
        self._members = {member.process.identity: member for member in members}
        return members

    def inherit(self, previous: "WorkerRegistry") -> None:
        """Keep the names, and the trees that are still asked for. Every role is decided afresh."""
        self._members, self._starters = previous._members, previous._starters
        if self._settings.pids == previous._settings.pids:
            self._roots, self._in_tree = previous._roots, previous._in_tree

    def may_want(self, process: Process) -> bool:
        """Whether a process that descends from no worker could change the roster."""
        return bool(self.unlisted or self._role(process, None, wanted=False))

    def missing_roots(self) -> list[int]:
        alive = {pid for pid, _ in self._in_tree}
        return [pid for pid in self._settings.pids if pid not in alive]

    def _find_starters(self, members: list[Member], processes: Mapping[int, Process]) -> bool:
        """Note the processes that are known by a child of theirs. Return whether any is new."""
        before = self._starters
        self._starters = {m.process.identity: m.role for m in members if m.process.identity in before}
        of_servers = {member.process.pid for member in members if member.role.server}
        for member in members:
            parent, known = processes.get(member.process.parent), self._members.get(member.process.identity)
            if not (member.role.starter and parent) or parent.pid in of_servers:
                continue
            # An orphan's next parent did not start it.
            if is_python(parent.argv) and not (known and known.process.parent != parent.pid):
                self._starters[parent.identity] = member.role.starter
        return bool(self._starters.keys() - before.keys())

    def _select(
        self,
        processes: Mapping[int, Process],
        own_pid: int,
        roots: set[Identity],
        large: Collection[Identity],
    ) -> list[Member]:
        children: defaultdict[int | None, list[Process]] = defaultdict(list)
        for process in sorted(processes.values(), key=lambda p: (p.start_ticks, p.pid), reverse=True):
            children[process.parent if process.parent in processes else None].append(process)

        members: list[Member] = []
        in_tree: set[Identity] = set()
        roles: dict[Process, Role | None] = {}
        self.unlisted = 0
        own = {own_pid}  # headroom and its descendants, which are not listed for their size.
        pending: list[tuple[Process, Member | None, bool]] = [(p, None, False) for p in children[None]]
        while pending:
            process, owner, wanted = pending.pop()
            # An orphan stays in the tree that it was born into.
            wanted = wanted or process.identity in roots or process.identity in self._in_tree
            if wanted:
                in_tree.add(process.identity)
            if process.parent in own:
                own.add(process.pid)
            if process.pid == own_pid:
                owner, wanted = None, False
            else:
                role = roles[process] = self._role(process, owner, wanted)
                is_large = process.identity in large and process.pid not in own
                # A worker's fork, such as a data loader, is large by the pages that it shares.
                if unrecognised := is_large and not (role or (owner and owner.process.argv == process.argv)):
                    role = Role("", self._program_name(process, processes))
                if role and len(members) < self._settings.limit:
                    members.append(Member(process, role, unrecognised=unrecognised))
                    # Such a process may have any number of children that have nothing to do with it.
                    owner = owner if unrecognised else members[-1]
                elif role:
                    self.unlisted += 1
                elif owner:
                    owner.helpers.append(process.pid)
            pending += [(child, owner, wanted) for child in children.get(process.pid, ())]
        self._in_tree, self._roles = in_tree, roles
        return members

    def _role(self, process: Process, owner: Member | None, wanted: bool) -> Role | None:
        known = self._members.get(process.identity)
        if process.identity in self._starters:
            return self._from_patterns(process) or self._starters[process.identity]
        if known and not known.unrecognised and known.process.argv == process.argv and self._roles:
            return known.role  # Even if its launcher has died.
        if not owner and not wanted and process in self._roles:
            return self._roles[process]
        if role := self._from_patterns(process):
            return role
        under_server = owner.role if owner and owner.role.server else None
        may_be_server = wanted or under_server or self._settings.discover
        if may_be_server and (role := recognise(process.argv, under_server)):
            return role
        return Role("", self._program_name(process, {})) if wanted and not under_server else None

    def _from_patterns(self, process: Process) -> Role | None:
        for pattern in self._settings.patterns:
            # The kernel cuts a process's name to 15 characters; its first argument has the rest.
            names = (process.name, *(argument.rpartition("/")[2] for argument in process.argv[:1]))
            if pattern.process and not any(re.fullmatch(pattern.process, name) for name in names):
                continue
            if not pattern.command_line or _is_found(pattern.command_line, process.argv):
                return Role("", pattern.name)
        return None

    def _program_name(self, process: Process, processes: Mapping[int, Process]) -> str:
        return self._programs.admit(program_name(process, processes)) or "process"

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
        slot, stem = role.slot, role.name
        if deployment := self._deployments.admit(role.deployment):
            stem = f"{stem}-{deployment}"
        if slot is None and role.slot_variable:
            value = self._read_variable(member.process.pid, role.slot_variable) or ""
            slot = value if re.fullmatch(r"[0-9]{1,4}", value) else None
        if slot is None and not role.launcher:
            return ((f"{stem}-{number}", str(number)) for number in itertools.count())
        name = stem if slot is None else f"{stem}-{slot}"
        return itertools.chain([(name, slot)], ((f"{name}.{number}", slot) for number in itertools.count(2)))


def _is_found(pattern: str, argv: tuple[str, ...]) -> bool:
    text = " ".join(argv)
    if len(text) > 2 * MATCHED_END_LENGTH:  # Java has its class last, after a long class path.
        text = f"{text[:MATCHED_END_LENGTH]} {text[-MATCHED_END_LENGTH:]}"
    # A leading .* finds nothing more, and repeats the search from every position.
    return bool(re.search(re.sub(r"^\^?\.\*[?+]?", "", pattern), text))
