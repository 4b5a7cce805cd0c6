"""Stand-in AMD GPUs: the files that amdgpu gives in sysfs, and in a process's fdinfo.

From Linux 6.12's drivers/gpu/drm: amd/amdgpu/amdgpu_{vram_mgr,gtt_mgr,fdinfo,gfx,xcp}.c, drm_file.c,
amd/amdkfd/kfd_{topology,process}.c and amd/pm/amdgpu_pm.c.
"""

import shutil
from pathlib import Path

from headroom.core.units import GIB

FIRST_RENDER_MINOR = 128


def _write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_text(f"{text}\n")
        draft.replace(path)


def _properties(**values):
    return "\n".join(f"{name} {value}" for name, value in values.items())


def fdinfo(address, client, vram=0, gtt=0):
    return (
        f"pos:\t0\nflags:\t02100002\nmnt_id:\t26\nino:\t614\ndrm-driver:\tamdgpu\ndrm-client-id:\t{client}\n"
        f"drm-pdev:\t{address}\npasid:\t32770\ndrm-memory-vram:\t{vram // 1024} KiB\n"
        f"drm-memory-gtt: \t{gtt // 1024} KiB\ndrm-memory-cpu: \t0 KiB\namd-memory-visible-vram:\t4 KiB\n"
        f"amd-requested-vram:\t{vram // 1024} KiB\ndrm-shared-vram:\t0 KiB\ndrm-engine-gfx:\t107322799 ns"
    )


class AmdGpu:
    def __init__(self, sys_root, bus, vram, gtt=64 * GIB, northbridge=False, name=None, render_minor=None):
        """An APU has a `northbridge`, unless it is an MI300A, which has no `vram`."""
        self.root, self.address, self._bus, self._vram = Path(sys_root), f"0000:{bus:02x}:00.0", bus, vram
        self.env = {"HEADROOM_PATHS_SYS": str(sys_root)}
        self.render_minor = render_minor or FIRST_RENDER_MINOR
        self.folder = self.root / "bus/pci/devices" / self.address
        files = {"vendor": "0x1002", "device": "0x74a1", "class": "0x120000" if name else "0x030000"}
        files |= {"mem_info_vram_total": vram, "mem_info_gtt_total": gtt, "hwmon/hwmon3/in0_label": "vddgfx"}
        files |= {f"drm/renderD{self.render_minor}/dev": f"226:{self.render_minor}"}
        files |= {"hwmon/hwmon3/in1_label": "vddnb"} if northbridge else {}
        _write(self.folder, files | ({"product_name": name} if name else {}))
        self._link = self.root / "bus/pci/drivers/amdgpu" / self.address
        _write(self._link.parent, {"bind": "", "new_id": ""})
        self._link.symlink_to(self.folder)
        self.use()

    def use(self, vram=0, gtt=0):
        _write(self.folder, {"mem_info_vram_used": vram, "mem_info_gtt_used": gtt})

    def remove(self):
        self._link.unlink()
        shutil.rmtree(self.folder)

    def partition(self, mode, count, visible=True):
        """A container's device cgroup can keep KFD's nodes from being `visible`."""
        _write(self.folder, {"current_compute_partition": mode})
        nodes = self.root / "class/kfd/kfd/topology/nodes"
        _write(nodes, {"0/gpu_id": 0, "0/properties": _properties(simd_count=0, location_id=0, domain=0)})
        for number in range(count * visible):
            stated = _properties(
                simd_count=152,
                location_id=self._bus << 8 | number,
                domain=0,
                drm_render_minor=self.render_minor + number,
            )
            bank = _properties(heap_type=1, size_in_bytes=self._vram // count)
            files = {"gpu_id": self.gpu_id(number), "properties": stated, "mem_banks/0/properties": bank}
            _write(nodes / str(self.gpu_id(number)), files)

    def gpu_id(self, partition):
        return 100 * self._bus + partition

    def allocate_through_rocm(self, host_pid, size, partition=0):
        _write(self.root / f"class/kfd/kfd/proc/{host_pid}", {f"vram_{self.gpu_id(partition)}": size})

    def open_in(self, proc, pid, descriptor, client, partition=0, **sizes):
        """Give a process under a stand-in /proc a descriptor of this GPU."""
        _write(Path(proc, str(pid)), {f"fdinfo/{descriptor}": fdinfo(self.address, client, **sizes)})
        Path(proc, f"{pid}/fd").mkdir(exist_ok=True)
        Path(proc, f"{pid}/fd/{descriptor}").symlink_to(f"/dev/dri/renderD{self.render_minor + partition}")
