"""What to change when descriptors or tasks run out, in the terms of whatever set the limit."""

import re
from collections.abc import Iterator

from headroom.core.facts.counts import DescriptorUse, TaskUse
from headroom.core.pools import Pool
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable

CULPRIT_SHARE = 0.2  # A worker with less of a pool's tasks is not blamed for them.
FEWER_THREADS = (
    "Start fewer threads: set OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and RAYON_NUM_THREADS, since each "
    "worker's libraries start one for every core."
)
RAISE_DESCRIPTORS = "`ulimit -n`, systemd's LimitNOFILE or `docker run --ulimit nofile=N`"
_UNIT = re.compile(r"[\w:@.][\w:@.-]{0,250}\.(?:service|slice|scope)", re.ASCII)
_BY_TYPE = {
    "sockets": "Most are sockets: close or reuse connections, or cap how many are served at once.",
    "shared memory": "Most are shared memory: in PyTorch, keep fewer tensors from other processes alive, or "
    "call torch.multiprocessing.set_sharing_strategy('file_system').",
    "pipes": "Most are pipes: close those of finished subprocesses.",
}


def count_remedies(pool: Pool, snapshot: Snapshot) -> tuple[str, ...]:
    match use_of(pool, snapshot):
        case DescriptorUse() as descriptors:
            return tuple(_for_descriptors(pool, descriptors))
        case TaskUse() as tasks:
            return tuple(_for_tasks(pool, tasks))
    if pool.id.kind == "descriptors":
        return (f"Close what is leaking, or raise the limit: {RAISE_DESCRIPTORS}.",)
    return FEWER_THREADS, "Or raise the limit: pids.max or `ulimit -u`."


def use_of(pool: Pool, snapshot: Snapshot) -> DescriptorUse | TaskUse | None:
    uses = (fact for fact in snapshot.facts if isinstance(fact, DescriptorUse | TaskUse))
    return next((use for use in uses if use.pool == pool.id), None)


def _for_descriptors(pool: Pool, use: DescriptorUse) -> Iterator[str]:
    if use.mostly:
        yield _BY_TYPE.get(use.mostly, f"Most are {use.mostly}.")
    yield f"If the count only rises, it leaks: `ls -l /proc/{use.pid}/fd` shows what. A restart frees them."
    if use.hard_limit and use.hard_limit > pool.capacity:
        yield f"Raise the limit now, with no restart: `prlimit --pid {use.pid} --nofile={use.hard_limit}:`."
    yield f"Raise it for good with {RAISE_DESCRIPTORS}."


def _for_tasks(pool: Pool, use: TaskUse) -> Iterator[str]:
    if use.worker and use.worker_tasks >= CULPRIT_SHARE * pool.used:
        yield (
            f"{printable(use.worker)} runs {use.worker_tasks:,} of them. If that only rises, it leaks "
            "threads or processes: restart it."
        )
        yield FEWER_THREADS
    else:
        yield (
            "Find who runs them: `ps -eo nlwp,stat,ppid,pid,comm --sort=-nlwp`. Zombies (Z) count until "
            "their parent reaps them; a container needs an init for that, as with `docker run --init`."
        )
    yield f"Or raise the limit: {_task_setting(pool, use)}."


def _task_setting(pool: Pool, use: TaskUse) -> str:
    name = use.cgroup.rpartition("/")[2]
    if use.limit == "RLIMIT_NPROC":
        return (
            "`ulimit -u`, systemd's LimitNPROC or `docker run --ulimit nproc=N`. All the user's tasks count"
        )
    if "kubepods" in use.cgroup and re.search(r"pod[0-9a-f_-]{32,36}(?:\.slice)?$", name):
        return "the kubelet's podPidsLimit"
    if re.search(r"docker[/-][0-9a-f]{64}", use.cgroup):
        return "`docker update --pids-limit N CONTAINER`"
    if _UNIT.fullmatch(name):
        manager = "systemctl --user" if re.search(r"/user@\d+\.service/", use.cgroup) else "systemctl"
        return f"`{manager} set-property {name} TasksMax={2 * pool.capacity}` doubles it"
    return "the cgroup's pids.max, which `docker run --pids-limit` and systemd's TasksMax set"
