import random
from dataclasses import replace

import pytest

from headroom.analysis.fit.tracker import FitAnalysis
from headroom.config.model import ModelConfig
from headroom.core.facts.models import KvCache, Load, LoadProcess
from headroom.core.launch import Launch, Plan
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.releases import releases_named
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import GIB
from headroom.core.weights import Group, Model, Shape
from headroom.core.workers import Worker

GPU = PoolId("gpu", "0")
RUNTIME_GIB = 225 / 1024
TGI = Launch(Plan("tgi"))
FOUR_WORKERS = Launch(Plan("gunicorn", workers=4), workers_stated=True)


def model_of(gib, missing=0):
    return Model("safetensors", {Group("linear", "bfloat16"): int(gib * GIB)}, int(gib * GIB), missing)


class Machine:
    """A host of 16 GiB, and a GPU of 16 if it is mentioned. Sizes are in GiB; a `step` takes a second."""

    def __init__(self, launch, model=None, young=True, draft=None):
        self.launch, self.model, self.young, self.draft = launch, model, young, draft
        self.analysis, self.time, self.paged = FitAnalysis(ModelConfig()), 0.0, False

    def step(
        self, workers=None, gpu=None, others=0, attributed=True, mapped=0, seconds=1, busy=False, neighbour=0
    ):
        """`workers` maps each PID to its RSS. `others` is foreign use of the GPU, or else of the host.

        `neighbour` is foreign use of the GPU whose process is known.
        """
        sizes = {pid: int(size * GIB) for pid, size in (workers or {}).items()}
        listed = tuple(Worker(f"w{pid}", self.launch.plan.server, pid, rss) for pid, rss in sizes.items())
        used = {HOST_MEMORY: sum(sizes.values()) - int(mapped * GIB) * len(sizes)}
        shares = {HOST_MEMORY: {worker.name: worker.rss for worker in listed}}
        if gpu is not None:
            used[GPU] = int(gpu * GIB)
            shares[GPU] = {listed[0].name: used[GPU]} if listed and attributed else {}
        if neighbour:
            used[GPU] += int(neighbour * GIB)
            shares[GPU]["neighbour"] = int(neighbour * GIB)
        used[HOST_MEMORY if gpu is None else GPU] += int(others * GIB)
        pools = {pool: Pool(pool, 16 * GIB, size, 16 * GIB - size) for pool, size in used.items()}
        processes = dict.fromkeys(sizes, LoadProcess(int(mapped * GIB), self.young, busy))
        facts = (Load("server", self.launch, processes, "/model", self.model, draft=self.draft),)
        for _ in range(seconds):
            self.time += 1
            health = {"models": SourceHealth(None, 0)}
            snapshot = Snapshot(self.time, pools, workers=listed, shares=shares, sources=health, facts=facts)
            self.view, self.findings, self.will_fit = self.analysis.update(snapshot)
            self.paged |= bool(self.findings)
        return self

    def demand(self, pool):
        return self.view.worst_demands()[pool].required_bytes / GIB


def test_demand_shrinks_as_it_is_met():
    machine = Machine(TGI, model_of(12))
    assert [machine.step({1: 1}, gpu=held).demand(GPU) for held in (0, 6, 13)] == [12.25, 6.25, 0]
    assert not machine.paged


LOADED = {
    "on the GPU": (TGI, 12, {"workers": {1: 1}, "gpu": 15.5}),
    "NVML names no process": (TGI, 12, {"workers": {1: 1}, "gpu": 15.5, "attributed": False}),
    "the server is out of sight": (Launch(Plan()), 12, {"gpu": 15.5}),
    "out of sight, on the host": (Launch(Plan()), 12, {"others": 13}),
    "quantized in its own code": (Launch(Plan("uvicorn")), 40, {"workers": {1: 1}, "gpu": 12}),
    "every worker": (FOUR_WORKERS, 3, {"workers": dict.fromkeys(range(4), 3.5)}),
    "workers of unequal size": (FOUR_WORKERS, None, {"workers": {1: 12, 2: 1, 3: 1, 4: 1}}),
    "workers that share the file": (
        FOUR_WORKERS,
        10,
        {"workers": dict.fromkeys(range(4), 10.5), "mapped": 10},
    ),
}


@pytest.mark.parametrize("young", [True, False])
@pytest.mark.parametrize(("launch", "weights", "state"), LOADED.values(), ids=LOADED)
def test_a_server_that_has_already_loaded_is_never_paged_about(launch, weights, state, young):
    assert not Machine(launch, weights and model_of(weights), young).step(**state, seconds=60).paged


def test_a_wrong_estimate_does_not_page_when_a_loaded_server_later_grows():
    machine = Machine(Launch(Plan("uvicorn")), model_of(40)).step({1: 1}, gpu=12, seconds=40)
    assert not machine.step({1: 1}, gpu=13, seconds=5).paged


def test_an_old_web_server_that_never_loaded_the_model_is_left_alone():
    assert (
        not Machine(FOUR_WORKERS, model_of(8), young=False)
        .step(dict.fromkeys(range(4), 0.1), seconds=60)
        .paged
    )


def test_a_load_that_was_under_way_at_the_start_pages_once_it_is_seen_to_grow():
    machine = Machine(TGI, model_of(24))
    assert not machine.step({1: 1}, gpu=8).paged
    assert machine.step({1: 1}, gpu=8.3).findings[0].pool == GPU


def test_a_restart_is_a_new_load():
    machine = Machine(TGI, model_of(12)).step({1: 1}, gpu=15, seconds=60)
    assert machine.step({2: 1}, gpu=0.2, others=8).paged


def test_memory_that_was_in_use_before_the_model_arrived_is_not_the_model():
    machine = Machine(Launch(Plan())).step(gpu=10)
    machine.model = model_of(12)
    assert machine.step(gpu=10).demand(GPU) == 12.25
    assert machine.paged


def test_with_no_server_level_use_that_is_too_small_to_be_the_model_is_others():
    machine = Machine(Launch(Plan()), model_of(15)).step(others=3, seconds=7)
    assert (machine.demand(HOST_MEMORY), machine.paged) == (15 + RUNTIME_GIB, True)


def test_with_no_server_use_that_keeps_growing_may_be_the_model():
    machine = Machine(Launch(Plan()), model_of(15))
    assert not any(machine.step(others=used).paged for used in range(3, 16))


def test_the_cache_that_llama_server_allocates_at_its_start_is_certain():
    shape = Shape(32, 4096, 32, 8, 256, 14336, 32000, 131072, cached_layers=32)
    model = Model("gguf", {Group("linear", "packed"): GIB}, GIB, shape=shape)
    short, long = (
        Machine(Launch(Plan("llama.cpp", context=n)), model).step({1: 0.1}) for n in (8192, 131072)
    )
    assert not short.paged
    assert "--ctx-size" in long.findings[0].remedies[0]


def test_the_servers_fraction_limits_what_is_available():
    machine = Machine(Launch(Plan("tgi", fraction=0.5)), model_of(12)).step({1: 1}, gpu=0)
    assert machine.view.worst_demands()[GPU].available_bytes == 8 * GIB
    assert "--cuda-memory-fraction 0.95" in machine.findings[0].remedies[0]


def test_one_worker_predicts_the_rest_with_no_model_in_sight():
    machine = Machine(FOUR_WORKERS)
    for size in (0.1, 2, 4, 5):
        assert not machine.step({1: size}).paged
    assert machine.step({1: 5}).demand(HOST_MEMORY) == 15
    assert machine.findings[0].remedies[0] == "Run 3 workers instead of 4: --workers 3."


def test_a_worker_that_is_recycled_beside_a_leaking_one_does_not_page():
    machine = Machine(FOUR_WORKERS).step({1: 8, 2: 2, 3: 2, 4: 2}, seconds=40)
    assert not machine.step({1: 8, 2: 2, 3: 2, 5: 0.05}, seconds=5).paged


def test_workers_of_different_models_predict_nothing():
    machine = Machine(replace(FOUR_WORKERS, one_model=False))
    assert not machine.step({1: 1}).step({1: 9}, seconds=5).paged


def test_the_trend_is_excused_during_a_load_that_fits_and_not_for_a_leak_after_it():
    machine = Machine(Launch(Plan("uvicorn")), model_of(12))
    for rss in (0.1, 4, 8, 12.2):
        assert HOST_MEMORY in machine.step({1: rss}).will_fit
    machine.step({1: 12.2}, seconds=3)
    assert not machine.step({1: 12.3}).will_fit


def test_the_excuse_ends_when_the_load_outgrows_its_estimate():
    machine = Machine(Launch(Plan("uvicorn", dtype="bfloat16")), model_of(4)).step({1: 0.1})
    assert not machine.step({1: 4}).step({1: 6}).will_fit


def test_the_excuse_ends_when_something_else_fills_the_pool():
    machine = Machine(TGI, model_of(4)).step({1: 1}, gpu=1)
    assert GPU in machine.will_fit
    assert GPU not in machine.step({1: 1}, gpu=2, others=3).will_fit


@pytest.mark.parametrize("weights", [4, None])
def test_preallocation_is_excused_even_after_a_long_compilation(weights):
    machine = Machine(Launch(Plan("vllm", context=1, fraction=0.9)), weights and model_of(weights))
    machine.step({1: 1}, gpu=0.3).step({1: 1}, gpu=4.5, seconds=120)
    assert GPU in machine.step({1: 1}, gpu=14.4).will_fit
    assert GPU not in machine.step({1: 1}, gpu=14.4, seconds=3).step({1: 1}, gpu=14.6).will_fit


def test_kv_cache_alerts():
    analysis = FitAnalysis(ModelConfig())

    def firing(time, *cache):
        return [
            finding.alert.name for finding in analysis.update(Snapshot(time, facts=(KvCache(*cache),)))[1]
        ]

    assert firing(0, 0.5, 7) == []  # Those were before headroom started.
    assert firing(5, 0.99, 8) == ["HeadroomKvCacheFull", "HeadroomKvCachePreempting"]
    assert firing(130, 0.5, 8) == []
    assert firing(135, 0.0, 0) == []  # A restart.


def test_a_model_that_arrives_beside_a_running_server_is_not_what_that_holds():
    machine = Machine(Launch(Plan("uvicorn"))).step({1: 4}, seconds=60)
    machine.model = model_of(20)
    assert machine.step({1: 4}).paged


def test_use_that_is_far_too_little_to_be_the_model_is_not_credited_to_it():
    assert Machine(Launch(Plan()), model_of(40)).step(others=2).demand(HOST_MEMORY) == 40 + RUNTIME_GIB


def pages(launch, model, gpus, workers, host=1024):
    """Whether a server that has begun to load is paged about. `gpus` and `host` are what is free."""
    free = {HOST_MEMORY: host} | {PoolId("gpu", str(n)): size for n, size in enumerate(gpus)}
    pools = {pool: Pool(pool, size * GIB, 0, size * GIB) for pool, size in free.items()}
    load = Load("server", launch, {worker.pid: LoadProcess(0, True) for worker in workers}, "/model", model)
    snapshot = Snapshot(1, pools, workers=workers, sources={"models": SourceHealth(None, 0)}, facts=(load,))
    return bool(FitAnalysis(ModelConfig()).update(snapshot)[1])


@pytest.mark.parametrize(
    ("server", "weights", "paged"), [("llama.cpp", 26, False), ("llama.cpp", 33, True), ("tgi", 26, True)]
)
def test_layers_are_spread_over_unequal_gpus_by_their_room(server, weights, paged):
    launch = Launch(Plan(server), shards_over_all_gpus=True)
    assert pages(launch, model_of(weights), (24, 8), (Worker("w", server, 1, GIB),)) == paged


@pytest.mark.parametrize("experts", [True, False])
def test_vllms_replicas_share_out_experts_and_nothing_else(experts):
    model = replace(model_of(30), shape=Shape(2, 64, 4, 4, 32, 64, 100, 128, 2, has_experts=experts))
    launch = Launch(Plan("vllm", workers=2))
    assert pages(launch, model, (24, 24), (Worker("w", "vllm", 1, GIB),)) != experts


@pytest.mark.parametrize(("first", "paged"), [(10, False), (1, True)])
def test_what_an_old_vllm_holds_in_its_first_process_is_not_demanded_again(first, paged):
    workers = (Worker("a", "vllm", 1, first * GIB, launcher=True), Worker("b", "vllm", 2, 10 * GIB))
    launch = Launch(Plan("vllm", tensor_parallel=2, offloaded_bytes=10 * GIB))
    assert pages(launch, model_of(40), (24, 24), workers, host=4) == paged


def test_workers_that_have_only_imported_torch_do_not_stand_for_loaded_ones():
    machine = Machine(FOUR_WORKERS, model_of(2)).step(dict.fromkeys(range(4), 0.3), seconds=3)
    machine.step({0: 5, 1: 0.3, 2: 0.3, 3: 0.3}, seconds=2)
    assert machine.demand(HOST_MEMORY) == pytest.approx(3 * 4.7)
    assert "4 workers of 5.00 GiB each" in machine.findings[0].description


def test_workers_that_hold_the_weights_in_half_their_bits_do_beside_a_leaking_one():
    machine = Machine(FOUR_WORKERS, model_of(2)).step({1: 8, 2: 1.3, 3: 1.3, 4: 1.3}, seconds=40)
    assert not machine.step({1: 8, 2: 1.3, 3: 1.3, 5: 0.3}, seconds=5).paged


def short_pools(analysis, time, visible, *, lost=False, capacity=16):
    """With a model of 30 GiB, GPU 0 of `capacity` GiB, and a smaller GPU 1 that may be lost."""
    other = PoolId("gpu", "1")
    sizes = {HOST_MEMORY: 256, GPU: capacity} | ({} if lost else {other: 8})
    snapshot = Snapshot(
        time,
        {pool: Pool(pool, size * GIB, 0, size * GIB) for pool, size in sizes.items()},
        unknown_pools=frozenset([other] if lost else []),
        workers=(Worker("shard", "tgi", 5, GIB // 2),),
        sources={"models": SourceHealth(None, 0), "nvidia:1": SourceHealth("lost" if lost else None, 0)},
        facts=(Load("tgi", TGI, {5: LoadProcess(0, True)}, "/m", model_of(30), visible_gpus=visible),),
    )
    return [finding.pool for finding in analysis.update(snapshot)[1]]


@pytest.mark.parametrize("visible", ["0", "0,1", None])
def test_losing_one_gpu_does_not_end_the_alert_on_another(visible):
    analysis = FitAnalysis(ModelConfig())
    assert [short_pools(analysis, time, visible, lost=time > 1) for time in range(5)] == [[GPU]] * 5
    assert short_pools(analysis, 5, visible, lost=True, capacity=80) == []


@pytest.mark.parametrize(("visible", "short"), [("0", [GPU]), ("0,1", []), (None, [])])
def test_a_lost_gpu_prevents_a_new_alert_only_if_the_server_might_use_it(visible, short):
    assert short_pools(FitAnalysis(ModelConfig()), 0, visible, lost=True) == short


def test_a_worker_that_pauses_half_loaded_does_not_raise_the_number_that_is_advised():
    machine = Machine(FOUR_WORKERS, model_of(6)).step({1: 0.1}).step({1: 4.5}, seconds=3)
    [finding] = machine.findings
    assert "measured on w1" in finding.description
    assert finding.remedies[0].startswith("Run 2 workers instead of 4")
    assert finding.remedies[1] == "Use a machine with 24.9 GiB of RAM."


def test_a_cache_that_may_be_on_a_gpu_that_cannot_be_seen_is_not_demanded_of_the_host():
    model = replace(model_of(5), shape=Shape(32, 4096, 32, 8, 256, 14336, 32000, 131072, cached_layers=32))
    for layers, paged in ((None, True), (0, True), (99, False)):
        launch = Launch(Plan("llama.cpp", context=131072, device_layers=layers))
        assert Machine(launch, model).step({1: 0.1}, seconds=3).paged == paged


def test_the_runtimes_of_a_fleet_count_before_any_worker_has_loaded():
    launch = Launch(Plan("gunicorn", workers=80), workers_stated=True)
    assert Machine(launch, model_of(0.1)).step({1: 0.01}).paged


def test_a_worker_that_is_level_but_still_at_work_stands_for_no_other():
    machine = Machine(FOUR_WORKERS).step({1: 0.1})
    assert not machine.step({1: 4.5}, busy=True, seconds=10).paged
    assert "4.50 GiB each" in machine.step({1: 4.5}).findings[0].description
    assert machine.step({1: 4.5}, busy=True).findings


def test_a_worker_that_holds_too_little_for_the_model_stands_for_no_other():
    machine = Machine(FOUR_WORKERS, model_of(3)).step({1: 0.1}).step({1: 0.4}, seconds=5)
    assert "measured" not in machine.view.worst_demands()[HOST_MEMORY].basis


def test_workers_that_map_one_file_are_not_paged_about_while_they_load():
    machine = Machine(FOUR_WORKERS, model_of(10))
    for mapped in (0, 3, 7, 10):
        machine.step(dict.fromkeys(range(4), 0.3 + mapped), mapped=mapped, seconds=2)
    assert not machine.paged


def test_workers_that_are_seen_to_copy_the_weights_are_paged_about_before_one_has_loaded():
    machine = Machine(FOUR_WORKERS, model_of(5))
    assert not machine.step(dict.fromkeys(range(4), 0.3), busy=True).paged
    [finding] = machine.step(dict.fromkeys(range(4), 2), busy=True).findings
    assert finding.remedies[0].startswith("Run 1 worker instead of 4")  # It may load them in 32 bits.


def vllm(release="0.11.2", **settings):
    return Launch(Plan("vllm", releases=releases_named(release), **settings))


@pytest.mark.parametrize("model", [model_of(4), None], ids=["read", "not yet downloaded"])
def test_a_share_that_is_not_free_pages_and_its_remedy_ends_that(model):
    [finding] = Machine(vllm(), model).step(gpu=0, neighbour=4).step({1: 1}, gpu=0, neighbour=4).findings
    assert "the whole share, 14.4 GiB, is free" in finding.description
    assert "--gpu-memory-utilization 0.75" in finding.remedies[0]
    assert (
        not Machine(vllm(fraction=0.75), model)
        .step({1: 1}, gpu=0, neighbour=4)
        .step({1: 1}, gpu=0.4, neighbour=4)
        .paged
    )


@pytest.mark.parametrize(
    "launch",
    [
        vllm("0.8.5"),
        Launch(Plan("vllm")),
        vllm(has_unread_settings=True),
        vllm(cache_bytes=GIB),
        vllm(joins_cluster=True),
    ],
)
def test_a_share_that_may_not_have_to_be_free_does_not_page(launch):
    assert not Machine(launch, model_of(4)).step({1: 1}, gpu=0, neighbour=4).paged


@pytest.mark.parametrize(("weights", "held"), [(8, 3), (1, 1.5)])
def test_a_share_need_not_stay_free_once_the_server_has_begun_to_load(weights, held):
    machine = Machine(vllm(), model_of(weights)).step({1: 1}, gpu=0)
    assert not machine.step({1: 1}, gpu=held, neighbour=4).paged


def test_a_draft_model_is_part_of_the_demand():
    alone, drafting = (
        Machine(vllm(), model_of(12), draft=d).step({1: 1}, gpu=0) for d in (None, model_of(3))
    )
    assert drafting.demand(GPU) - alone.demand(GPU) == 3
    assert (alone.paged, drafting.paged) == (False, True)


@pytest.mark.parametrize("seed", range(5))
def test_workers_that_leak_from_the_start_are_neither_excused_nor_called_a_load(seed):
    rng, machine = random.Random(seed), Machine(FOUR_WORKERS)
    sizes = dict.fromkeys(range(4), 1.0)
    while sum(sizes.values()) < 15.9:
        sizes[rng.randrange(4)] += rng.uniform(0.01, 0.06)
        machine.step(sizes)
        assert sum(sizes.values()) < 8 or not machine.will_fit
    assert not machine.paged
