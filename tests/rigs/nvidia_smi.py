"""A stand-in nvidia-smi, for the queries that the hardware tests make. Like the real one, it asks NVML."""

import sys

import pynvml

options = dict(argument.split("=") for argument in sys.argv[1:])
pynvml.nvmlInit()
for index in [int(options["--id"])] if "--id" in options else range(pynvml.nvmlDeviceGetCount()):
    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
    if "--query-gpu" in options:
        memory = pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)
        row = {
            f"memory.{name}": getattr(memory, name) >> 20 for name in ("total", "reserved", "used", "free")
        }
        rows = [
            row
            | {"index": index, "name": pynvml.nvmlDeviceGetName(gpu), "uuid": pynvml.nvmlDeviceGetUUID(gpu)}
        ]
    else:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        rows = [{"pid": process.pid, "used_memory": process.usedGpuMemory >> 20} for process in processes]
    for row in rows:
        fields = options.get("--query-gpu") or options["--query-compute-apps"]
        print(", ".join(str(row[name]) for name in fields.split(",")))
