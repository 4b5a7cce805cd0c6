import pytest

from headroom.core.pods import pod_labels
from headroom.sources.containers import container_id, find_containers

ID, OUTER = "ab" * 32, "cd" * 32
PATHS = {
    f"/kubepods.slice/kubepods-pod1.slice/cri-containerd-{ID}.scope": ID,
    f"/../../kubepods-pod1.slice/crio-{ID}.scope/container": ID,
    f"/kubepods/burstable/pod1/{ID}": ID,
    f"/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{ID}": ID,
    f"/docker/{OUTER}/kubelet/kubepods/pod1/{ID}": ID,
    f"/kubepods.slice/kubepods-pod1.slice/crio-conmon-{ID}.scope": None,
    "/system.slice/kubelet.service": None,
}


@pytest.mark.parametrize(("path", "expected"), PATHS.items())
def test_finds_the_container_on_a_cgroup_path(path, expected):
    assert container_id(path) == expected


def test_a_log_links_name_gives_the_labels(tmp_path):
    (tmp_path / f"tgi-7d9.x_prod-eu_text-server-{ID}.log").symlink_to("/nowhere")
    (tmp_path / "other.log").touch()

    [name] = map(str, find_containers(tmp_path).values())

    expected = {"namespace": "prod-eu", "pod": "tgi-7d9.x", "container": "text-server"}
    assert pod_labels(name) == pod_labels(f"{name}/tgi-shard-0") == pod_labels(f"{name}:/dev/shm") == expected


@pytest.mark.parametrize("name", ["/a/b/c", "0/mig2", "0/hbm1", "vllm-0:/a/b/c", "budget:/a/b/c", "memory"])
def test_other_names_belong_to_no_pod(name):
    assert pod_labels(name) == {}
