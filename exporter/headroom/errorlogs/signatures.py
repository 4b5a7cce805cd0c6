"""The messages that belong to no one model server. Each server declares its own, in `servers.known`.

The first row to match a line wins: by priority, then in the order written. So precise rows come first, and a
server's take the numbers in between. `core.signature.Signature` describes the columns and the shorthand.
"""

from dataclasses import replace

from headroom.core.log_phrases import (
    ANY,
    ASKED,
    BFC,
    BODY,
    DEVICE,
    ERROR,
    FREE,
    GPU,
    HOST,
    KUBELET,
    NEURON,
    NEW_TASK,
    NO_ALLOCATION,
    NO_ALLOCATION_CUES,
    NO_DRIVER,
    NO_MEMORY,
    NO_MEMORY_CUES,
    NOT_SHORT_OF_RAM,
    NOT_SHORT_OF_TASKS,
    PID,
    PYTORCH,
    SHM,
    UNSCHEDULED,
)
from headroom.core.signature import Signature

# fmt: off
# Cues that share one of these are all sought in one pass over the text.
STEMS = (b"mem", b"alloc", b"oom", b"space", b"large", b"exceed", b"evict", b"kill", b"kv", b"sig", b"fail",
         b"resource", b"torch", b"smaller", b"full", b"code", b"too", b"err", b"ram",
         b"thread", b"file", b"fork")

_BY_PRIORITY = {
  # Allocators that say they are short, and carry on.
  100: (
    Signature("bfc-retry", "TensorFlow or JAX", "gpu_oom", "out of memory",
        r"ran out of memory trying to allocate", BFC, given=r"freed_by_count|not a failure", recovered=True),
    Signature("bfc-collect", "TensorFlow or JAX", "gpu_oom", "deallocate free memory",
        r"Garbage collection: deallocate free memory", recovered=True),
    Signature("pytorch-retry", "PyTorch", "gpu_oom", "failed with oom, recovered from an allocation",
        r"memory (?:mapping|allocation) failed with OOM|recovered from an allocation failure",
        ANY, recovered=True),
    Signature("tensorrt-tactic", "TensorRT", "gpu_oom", "insufficient memory, due to oom, device memory",
        r"(?:Skipping tactic|Tactic Device request|Some tactics)~(?:insufficient memory|oom|device memory)",
        recovered=True),
    # The driver logs every refusal, including those that its caller expects and works around.
    Signature("nvidia-driver", "The NVIDIA driver", "gpu_oom", "err no memory", r"NV_ERR_NO_MEMORY",
        recovered=True),
  ),
  110: (
    Signature("pinned-fallback", "", "host_oom", "allocate pinned, of pinned memory, failed to mlock",
        r"(?:failed|unable) to allocate(?: <requested> of)? pinned (?:system )?memory|failed to mlock",
        unless=rf"\berror\b.{{0,200}}allocate|{NO_DRIVER}", recovered=True),
  ),
  120: (
    Signature("kubelet-reclaim", "The kubelet", "evicted",
        "eviction manager attempting, eviction threshold met",
        r"eviction manager: attempting to reclaim|EvictionThresholdMet", recovered=True),
  ),

  # Processes that died without saying why. Some guess at memory, so these precede the rows for it.
  # Only servers have such rows, from 200.

  # Descriptors and tasks, whose errors often name shared memory or "out of memory" too.
  280: (
    Signature("file-max", "Linux", "descriptors", "files in system, file max limit, enfile",
        r"Too many open files in system|file-max limit \d{1,20} reached|(?-i:\bENFILE\b)"),
    Signature("emfile", "", "descriptors",
        "many open file, many files open, emfile, file descriptor, errno, os error, file handle, "
        "files limit, file limit, file error, out of system resource",
        r"Too[\s_]?many[\s_]?(?:open[\s_]?file(?:s| descriptors| handles)|files open|file descriptors)"
        r"|(?-i:\bEMFILE\b)|\berrno[\s:=]{1,3}24\b|\(os error 24\)|No (?:more "
        r"|free )?file descriptors (?:available|left)"
        r"|out (?:of )?file (?:descriptor|handle)s?|file descriptors? (?:limit (?:reached|exceeded)"
        r"|exhausted)"
        r"|(?:reached|exceeded|hit) (?:the )?(?:max(?:imum)? )?(?:open files?|file descriptors?) limit"
        r"|shared object file: Error 24\b|accept\(\) out of system resource",
        unless=r"inotify|fsnotify|file watcher|\bwatch\b|errors like"),
    Signature("ancdata", "Python", "descriptors", "items of ancdata", r"received 0 items of ancdata",
        certainty="likely"),
    Signature("select-range", "Python", "descriptors", "range in select",
        r"filedescriptor out of range in select", certainty="likely"),
    Signature("pids-max", "Linux", "tasks", "fork rejected", r"fork rejected by pids controller"),
    Signature("no-task", "", "tasks", "temporarily unavailable, eagain, errno, error code, os error, os code",
        r"Resource temporarily unavailable|(?-i:\bEAGAIN\b)|\b(?:errno|error code|os error"
        r"|Os \{ code)[\s:=]{1,3}11\b",
        certainty="likely", given=NEW_TASK, unless=r"\b(?:f?lock|lockf(?:ile)?)\b",
        details=r"pthread_create|\bfork\b|unable to create (?:new )?native thread"),
    Signature("no-fork", "Python", "tasks", "temporarily unavailable",
        r"\[Errno 11\] Resource temporarily unavailable", certainty="likely",
        after=r"fork\(\)|fork_exec\(|posix_spawn\(|spawnv_passfds\(|in _execute_child"),
    Signature("no-thread", "", "tasks",
        "new thread, native thread, create thread, a thread, start thread, spawn thread, worker thread, "
        "os thread, thread creation, pthread create, not fork, nt fork, to fork, thread limit, thread "
        "exhaustion, "
        "pids limit, pid limit, thread constructor, omp thread, gc thread, newosproc",
        r"(?:can ?n?[o']?t|could ?n[o']t|unable to|failed to) (?:start|create|spawn) (?:a )?(?:new )?"
        r"(?:(?:native|OS|worker|GC) )?thread\b(?! (?:pool|local|dump|for|in|on|id)\b)"
        r"|thread (?:creation|constructor) failed|pthread_create(?:\(\))?:? (?:has )?failed"
        r"|return code from pthread_create\(\) is 11\b|failed (?:on|in) pthread_create"
        r"|(?:can ?n?[o']t|unable to|failed to) fork(?=[:,.!(\"']| (?:$|process|a new|new|worker|child))"
        r"|exceeds \d{1,9}-thread limit|fatal error: thread exhaustion|\bpids? limit (?:reached|exceeded)"
        r"|unable to allocate necessary resources for OMP thread|fatal error: newosproc",
        certainty="likely", unless=NOT_SHORT_OF_TASKS, details=r"java\.lang\.OutOfMemoryError"),
  ),

  # /dev/shm, before the full disks and short memory that its errors also name.
  300: (
    Signature("shm-dataloader", "PyTorch", "shm", "shared memory, bus error",
        r"(?:insufficient|out of|not enough|unable to allocate) shared memory|bus error encountered in worker"
        r"|DataLoader worker~Bus error", PID,
        unless=r"out of resource|hardware limit|block size|max_locks"),
  ),
  310: (
    Signature("shm-nccl", "NCCL", "shm", "shared memory, dev shm, posix fallocate",
        r"Error while creating shared memory segment|failed to extend /dev/shm|posix_fallocate failed",
        (r"\(size <requested>", r"\bto <requested>(?<=bytes)"),
        given=r"nccl", unless=r"Permission denied|Read-only|No such file|Too many open"),
    Signature("shm-torch-file", "PyTorch", "shm", "to file torch, resize file torch",
        r"unable to (?:write to|resize) file </torch_", (r"right size <requested>",)),
    Signature("shm-store", "", "shm", "interprocess bad alloc, object store full",
        r"interprocess::bad_alloc|ObjectStoreFullError", certainty="likely"),
    Signature("shm-full", "", "shm", "no space left, enough space, insufficient space, enospc, free space",
        r"No space left|(?:not enough|insufficient|not have enough) (?:free )?space|\bENOSPC\b",
        (*ASKED, r"\bto <requested>(?<=bytes)", r"<requested>(?<=b) required", *FREE), given=SHM),
    Signature("shm-ray", "Ray", "shm", "exceeds dev shm", r"object store size~exceeds /dev/shm size",
        (r"store size \(<requested>", r"shm size \(<capacity>"), decimal=True),
    Signature("shm-short", "", "shm", "in dev shm, dev shm is, dev shm has",
        r"exceeds (?:the )?(?:memory|space) available in /dev/shm|/dev/shm is (?:full|too small)"
        r"|/dev/shm has (?:insufficient|not enough|run out of)",
        (r"request is for <requested>", r"available is <free>", *ASKED, *FREE)),
  ),

  # The KV cache.
  410: (
    Signature("kv-short", "", "kv_cache",
        "allocate kv cache, initialize kv cache, for kv cache, in kv cache, of kv cache, the kv cache, "
        "a kv cache, enough kv cache, insufficient kv cache, free kv cache, kv cache is, kv cache full, "
        "kv cache size, kv cache exhausted, kv cache too, kv cache not, kv cache init, large enough, "
        "find kv cache, available kv cache, kv cache pool, free blocks, enough blocks",
        r"(?:(?:fail(?:ed)?|unable) to (?:allocate|find|initialize)|could not find a|not enough|insufficient"
        r"|out of|no (?:free|room|space)|exceeds the available) [a-z\s]{0,40}KV[\s_-]?cache"
        r"|KV[\s_-]?cache(?: size| pool)?(?: is)? (?:full\b|exhausted|not big enough|too small)"
        r"|kv_cache_init\(\) failed|KV_?cache~must be large enough|No free blocks left"
        r"|\bNot? enough (?:free )?blocks|Cannot get \d{1,9} free blocks",
        certainty="likely", unless=r"cudaMalloc|CUDA out of memory|ext[234]|xfs|2fs|file ?system|journal"),
  ),

  # Neuron.
  500: (
    Signature("neuron-host", "Neuron", "host_oom", "alloc host memory, host mem alloc",
        r"Failed to alloc HOST memory(?:: <requested>)?|NRT_FAIL_HOST_MEM_ALLOC"),
    Signature("neuron-compiler-killed", "Neuron compiler", "host_oom", "forcibly killed",
        r"neuronx?-cc was forcibly killed", certainty="likely"),
    Signature("neuron-device", "Neuron", "neuron_oom", "alloc device memory, to allocate, device mempool",
        r"Failed to alloc DEVICE memory|Failed to allocate~(?:on ND \d|\(alignment:~usage:)"
        r"|device mempool \[~needed <requested> available <free>",
        (r"DEVICE memory: <requested>", *ASKED, r"\bND <device>")),
    Signature("neuron-compiler", "Neuron compiler", "neuron_oom", "ncc eoom, exceeds hbm, exceeds the high, "
        "exceeds the hbm, hbm usage",
        r"\[NCC_EOOM\d|exceeds (?:the )?(?:HBM|high-bandwidth memory) limit|peak HBM usage~exceeds",
        (r"(?:usage of|usage \(|Needed) <requested>", r"(?:limit of|available|exceeds) <capacity>"),
        unless=r"\bTPU"),
    Signature("neuron-pages", "Neuron", "neuron_oom", "failed to reserve, requested exceeded, no more pages",
        r"Failed to reserve~memory|pages requested exceeded|No more pages for", certainty="likely",
        given=NEURON, unless=HOST),
    Signature("neuron-status", "Neuron", "neuron_oom",
        "allocation failure, nrt resource, nerr resource, allocate status",
        r"""status=4,? (?:error )?message="?Allocation Failure|\bN(?:RT|ERR)_RESOURCE\b"""
        r"|nrt_tensor_allocate status=4", ASKED),
  ),

  # The kernel, and those who kill in its place.
  600: (
    Signature("kernel-kill", "Linux", "host_oom", "kill process, killed process, no killable",
        r"out of memory(?: \(\w{1,40}\))?: Kill(?:ed)? process|Killed process \d{1,10}~total-vm"
        r"|out of memory and no killable",
        (r"Killed process <pid>", r"Kill process <pid>", r"anon-rss:<used>"), more_lines=1),
    Signature("kernel-report", "Linux", "host_oom", "invoked oom, oom kill constraint, oom reaper, failcnt, "
        "killed as a result, memory oom group",
        r"invoked oom-killer|oom-kill:constraint|oom_reaper: reaped|killed as a result of limit"
        r"|killed due to memory\.oom\.group|\bmemory: usage \d{1,20}kB, limit <limit>, failcnt",
        (r"\bpid=<pid>", r"reaped process <pid>")),
    Signature("kernel-pages", "Linux", "host_oom", "page allocation failure", r"page allocation failure",
        recovered=True),
    Signature("oom-killed", "The container runtime", "host_oom",
        "oom killed, oom killing, system oom, oom event, "
        "task oom, container oom",
        r"\bOOM[\s_-]?Kill(?:ed|ing)\b|System OOM encountered|\b(?:Task|Container)OOM\b|(?:got|received) "
        r"(?:an? )?OOM event",
        (r"\bpid: <pid>", r"Killed process <pid>",
         r"Limits:(?:\s{1,9}[\w./-]{1,40}: \w{1,20}){0,4}?\s{1,9}memory: <limit>"),
        more_lines=16, decimal=True),
    Signature("oom-event", "The container runtime", "host_oom",
        "tasks oom, status oom, action oom, container oom, oom the memory",
        r"""/tasks/oom\b|"(?:status|action)": "oom"|\bcontainer oom [\da-f]{8}"""
        r"|\bOOM: the memory limit could"),
    Signature("oom-killer", "", "host_oom",
        "oom kill, systemd oomd, memory pressure, memory used, low memory, "
        "early oom",
        r"killed by (?:the )?(?:kernel |linux )?OOM[\s-]?killer|(?:result '|result: |status=)oom-kill"
        r"|OOM[\s-]?killer (?:has )?(?:killed|terminated)|systemd-oomd killed|Killed /~due to memory"
        r" (?:pressure|used)|\b[1-9]\d{0,5} oom[_-]kill event|^oom_kill [1-9]|low memory! at or below"
        r"|earlyoom~sending SIG(?:TERM|KILL) to process",
        PID),
    Signature("compiler-killed", "A compiler", "host_oom",
        "killed signal, killed program, due to signal, with signal, command killed, "
        "out of memory",
        r"Killed signal terminated program|internal compiler error: Killed|unable to execute command: Killed"
        r"|'(?:cicc|ptxas|cudafe\+\+|nvlink|fatbinary)' died due to signal 9\b"
        r"|\bld terminated with signal 9\b"
        r"|cc1plus: out of memory|LLVM ERROR: out of memory",
        (r"allocating <requested>",), "likely"),
    Signature("memory-limit", "", "host_oom", "memory limit, memory usage, memory quota, memory threshold, "
        "low on memory, runtime out of memory, with more memory, memory budget, too much memory",
        r"exceed(?:ed|s) (?:(?:its|the|job|step|hard|container|\d{1,3}%) ){0,2}memory (?:limit|budget)"
        r"|memory (?:limit|quota)(?: of~)? (?:was )?exceeded"
        r"|killed due to (?:excessive )?memory usage|killed due to the node running low on memory"
        r"|beyond (?:physical|'PHYSICAL') memory limit|Runtime\.OutOfMemory"
        r"|use an instance type with more memory|exceeds the memory usage threshold"
        r"|using too much memory and was (?:terminated|killed)",
        (r"limit of <limit>", r"\(<used> > <limit>\)", r"<used>(?<=[bmg]) used", *PID),
        unless=r"cuda|gpu|vram"),
  ),

  # The kubelet.
  700: (
    Signature("kubelet-counts", "The kubelet", "evicted", "low on resource",
        r"was low on resource: \[?(?:inodes|pids)"),
    Signature("kubelet-node", "The kubelet", "evicted", "low on resource, node had condition",
        r"node was low on (?:resource|compute)|node had condition: \[?(?:Disk|Memory|PID)Pressure",
        KUBELET[:3], more_lines=2, decimal=True,
        details=r"resource: \[?(?:memory|ephemeral-storage|nodefs|imagefs)"),
    Signature("kubelet-limit", "The kubelet", "evicted",
        "usage exceeds, exceeds the limit, exceeded its local",
        r"ephemeral local storage usage exceeds|Usage of EmptyDir volume~exceeds the limit"
        r"|exceeded its local ephemeral storage limit", KUBELET[3:], decimal=True),
    Signature("kubelet-evicted", "The kubelet", "evicted", "evicted, must evict, for eviction",
        r"""(?:reason|status)"?[:=] "?Evicted\b|\d/\d{1,3} Evicted\b|Warning Evicted\b|must evict pod"""
        r"|eviction manager: pods?~(?:evicted|ranked for eviction)"
        r"|evicted (?:due to|because of)~pressure"),
  ),

  # Host memory, where the message says so.
  800: (
    Signature("pytorch-cpu", "PyTorch", "host_oom", "cpu allocator, posix memalign",
        r"DefaultCPUAllocator: (?:can'?t allocate|not enough) memory|posix_memalign~== 0\. 12 vs", ASKED),
  ),
  810: (
    Signature("jvm-native", "The JVM", "host_oom",
        "memory for the java, native memory allocation, commit memory, "
        "enough space for",
        r"insufficient memory for the Java Runtime|Native memory allocation~failed|os::commit_memory~failed"
        r"|Could not reserve enough space for~heap",
        (r"failed to (?:map|allocate|protect) <requested>", r"commit_memory\(0x\w{1,16}, <requested>",
         r"space for <requested>"), more_lines=1),
    Signature("jvm", "The JVM", "host_oom", "out of memory error, direct memory error",
        r"java\.lang\.OutOfMemoryError|OutOfDirectMemoryError|OutOfMemoryError: (?:Java|Direct|GC|Metaspace)",
        (r"(?:allocate|reserve) <requested>", r"(?:max|limit): <limit>", r"(?:used|allocated): <used>"),
        details=r"Java heap space|Metaspace|Direct buffer memory|GC overhead limit exceeded"
        r"|Compressed class space"),
  ),
  820: (
    Signature("bfc-host", "TensorFlow or JAX", "host_oom", "out of memory, oom when allocating",
        r"Allocator \((?:mkl|\w{0,8}host|)(?:cpu)?\w{0,8}(?<!\d_bfc)\) ran out of memory"
        r"|OOM when allocating~.{0,200}device:CPU:\d", BFC[:-2], unless=r"GPU_\d|device:GPU"),
    Signature("python-memory", "Python", "host_oom", "memory error",
        r"(?-i:(?<![A-Za-z])(?:_?Array|Arrow)?MemoryError)(?=:|\(|[\"']? (?:$|[,}]))", ASKED,
        unless=r"cuMem|cudaMalloc|CUDA error|\bRMM\b"),
  ),

  # Accelerators.
  900: (
    Signature("neuron-memory", "Neuron", "neuron_oom", f"{NO_MEMORY_CUES}, {NO_ALLOCATION_CUES}",
        f"{NO_MEMORY}|{NO_ALLOCATION}", (*ASKED, r"\b(?:ND|neuron) ?<device>\b"), "likely",
        given=NEURON, unless=rf"{HOST}|Cannot allocate memory|NeuronCore\(s\)|\bNCs\b|cuda|{UNSCHEDULED}"),
    Signature("pytorch-gpu", "PyTorch", "gpu_oom",
        "out of memory, allocation on device, exceed allowed memory",
        r"\b(?:CUDA|HIP|XPU|NPU|MLU|MUSA|MPS backend) out of memory|(?:CUDA|HIP) out of memory\. Tried"
        r"|Error: Allocation on device|would exceed allowed memory", PYTORCH, more_lines=4),
    Signature("cuda-error", "", "gpu_oom", "out of memory",
        r"(?:CUDA|ROCm) error(?: \d{1,3} at~)?: out of memory",
        (r"current device: <device>", *ASKED), unless=r"Host(?:Alloc|Register)|MallocHost", more_lines=1),
  ),
  910: (
    Signature("bfc", "TensorFlow or JAX", "gpu_oom",
        "out of memory, oom when allocating, allocate request for, "
        "to allocate, attempting to reserve",
        r"Allocator \(\w{1,30}\) ran out of memory|OOM when allocating|Failed to allocate request for"
        r"|Resource[\s_]?exhausted~(?:out of memory|(?:failed|attempting) to (?:allocate|reserve))"
        r"|Out of memory while trying to allocate|bfc_allocator~Ran out of memory",
        (*BFC, r"reserve <requested>", r"Used <requested> of <capacity>", *FREE, *DEVICE),
        unless=HOST),
    Signature("onnx-arena", "ONNX Runtime", "gpu_oom", "for requested buffer, smaller than requested bytes",
        r"Failed to allocated? memory for requested buffer|is smaller than requested bytes",
        (r"(?:of size|bytes of) <requested>", r"Available memory of <free>"), "likely",
        unless=r"nchwc|CPUExecutionProvider"),
    Signature("nccl-host", "NCCL", "host_oom", "cuda host alloc", r"Failed to CUDA host alloc", ASKED),
    Signature("gpu-code", "", "gpu_oom",
        "alloc failed, allocation failed, error memory allocation, out of memory, "
        "of device memory, to cuda calloc, to cuda malloc, out of resources, status memory error",
        r"\b(?:CU|HIP|ROC)[A-Z]{2,8}_(?:STATUS_)?ALLOC(?:ATION)?_FAILED|(?:cuda|hip)ErrorMemoryAllocation"
        r"|CUDNN_STATUS_\w{0,20}DEVICE_ALLOCATION_FAILED|Out_?Of_?Device_?Memory"
        r"|HSA_STATUS_ERROR_OUT_OF_RESOURCES|\bmiopenStatusAllocFailed|\broc[a-z]{3,8}_status_memory_error"
        r"|Failed to CUDA [cm]alloc(?: async)? <requested>|(?:cuda|hip)_?Error_?Out_?Of_?Memory"
        r"|\b(?:torch|cuda|cupy)\.[\w.]{0,20}OutOfMemoryError",
        (*ANY, r"allocated so far: <used>", r"limit set to: <limit>"), unless=HOST,
        details=r"(?:cu|hip|roc)(?:blas|dnn|fft|rand|solver|sparse)_status"),
    Signature("gpu-memory", "", "gpu_oom",
        f"{NO_MEMORY_CUES}, {NO_ALLOCATION_CUES}, be allocated",
        rf"{NO_MEMORY}|{NO_ALLOCATION}|Malloc(?:Async|Managed)? failed|could not be allocated",
        ANY, given=GPU, unless=rf"{HOST}|Cannot allocate memory|ibv_|{NO_DRIVER}|{UNSCHEDULED}"),
    Signature("gpu-dispatch", "Transformers", "gpu_oom", "enough gpu ram",
        r"Make sure you have enough GPU RAM to fit", certainty="likely"),
    Signature("gpu-symptom", "", "gpu_oom",
        "dst tensor is not, cuda caching allocator, mem object allocation, "
        "failed allocation, failed to pin, cublas create, nv map mem alloc",
        r"Dst tensor is not initialized|NVML_SUCCESS == r~CUDACachingAllocator|CL_MEM_OBJECT_ALLOCATION_FAIL"
        r"|(?-i:\bFAILED_ALLOCATION):|amdgpu~Failed to pin~error -12\b"
        r"|CUBLAS_STATUS_NOT_INITIALIZED when calling .?cublasCreate|NvMapMemAlloc\w{0,20}:~error 12\b",
        certainty="likely"),
    Signature("gpu-resources", "", "gpu_oom",
        "error out of resources, devmem allocation, allowed buffer size, invalid buffer size",
        r"\b(?:PI|UR_RESULT)_ERROR_OUT_OF_RESOURCES|PT_DEVMEM Allocation failed"
        r"|greater than the maximum allowed buffer size|Error: Invalid buffer size: <requested>(?<=[MGi]B)",
        (r"size::<requested>", r"allocate <requested>", r"buffer size of <limit>"), "likely"),
    Signature("tensorrt", "TensorRT", "gpu_oom", "out of memory", r"Error Code \d{1,2}: OutOfMemory", ASKED),
  ),

  # Host memory, by elimination.
  1000: (
    Signature("enomem", "", "host_oom", "cannot allocate memory, bad alloc, enomem, memory exhausted, "
        "memory allocation of, paging file is too, heap out of memory, runtime out of memory",
        r"Cannot allocate memory|(?:std::|St9)bad_alloc|\bbad allocation|\bENOMEM\b|memory exhausted"
        r"|memory allocation of \d{1,20} bytes failed|heap out of memory|runtime: out of memory"
        r"|paging file is too small",
        ASKED, unless=NOT_SHORT_OF_RAM),
    Signature("runtime-limit", "", "host_oom",
        "errno, os error, allowed memory size, when used memory, all available ram, tcmalloc allocation",
        r"\[Errno 12\]|\(os error 12\)|\bmmap~\berrno[\s:=]{1,3}12\b"
        r"|Allowed memory size of <limit> exhausted"
        r"|OOM command not allowed when used"
        r"|crashed after using all available RAM|tcmalloc: allocation failed",
        ASKED, unless=NOT_SHORT_OF_RAM),
    Signature("host-memory", "", "host_oom", f"{NO_MEMORY_CUES}, {NO_ALLOCATION_CUES}",
        f"{NO_MEMORY}|{NO_ALLOCATION}", ASKED + FREE, "likely", given=HOST,
        unless=NOT_SHORT_OF_RAM),
    Signature("no-memory", "", "host_oom", NO_MEMORY_CUES, NO_MEMORY, ASKED + FREE + PID, "likely",
        given=rf"{ERROR}|(?:^|: )out of memory", unless=NOT_SHORT_OF_RAM),
    Signature("no-allocation", "", "host_oom", NO_ALLOCATION_CUES, NO_ALLOCATION, ASKED + FREE, "likely",
        given=r"alloc\w{0,5} (?:\w{1,12} )?(?:memory|buffer|(?:of )?size|[\d.]{1,20} (?:bytes|[kmg]i?b))"
        r"|memory alloc",
        unless=NOT_SHORT_OF_RAM),
  ),

  # Volumes.
  1100: (
    Signature("enospc", "", "enospc",
        "no space left, enospc, quota exceeded, disk is full, disk full, storage full, errno, os error, "
        "system is full, system full, disk error",
        r"No space left on (?:the )?device|\bENOSPC\b|Disk? ?c?quota exceeded|disk is full|\bdisk full\b"
        r"|kind: StorageFull|\[Errno 28\]|\(os error (?:28|112)\)|file ?system (?:is )?full|OutOfDiskError",
        unless=r"inotify|file watchers|watch limit|(?:add|create) (?:a )?watch|semget|keyring|session key"),
    Signature("hub-space-warning", "huggingface_hub", "enospc", "free disk space",
        r"Not enough free disk space to download", (r"size is: <requested>", r"only has <free>"), "likely",
        decimal=True),
    Signature("torch-save", "PyTorch", "enospc", "stream writer failed, enforce fail at inline",
        r"PytorchStreamWriter failed writing file|fail at inline_container~unexpected pos",
        certainty="likely"),
    Signature("short-write", "", "enospc", "wrote only, requested and",
        r"Wrote only \d{1,20} of \d{1,20} bytes|OSError: \d{1,20} requested and \d{1,20} written",
        certainty="likely"),
    Signature("store-full", "", "enospc", "free drive threshold, database space, usable temporary",
        r"reached its minimum free drive threshold|database space exceeded"
        r"|No usable temporary directory found",
        certainty="likely"),
    Signature("disk-short", "", "enospc",
        "disk space, enough space, free space, storage space, insufficient space",
        r"(?:not enough|insufficient|out of|(?:not|n't) have enough|no) (?:free |available )?"
        r"(?:(?:disk|storage) space|space (?:on (?:the )?(?:disk|device)|(?:in|on|for) /)"
        r"|free space (?:in|on) /)",
        (r"(?:Needed|required|need)[:=]? <requested>", *FREE), "likely"),
  ),

  # Requests.
  1200: (
    Signature("nginx-body", "nginx", "payload_too_large", "send too large",
        r"client intended to send too large (?:chunked )?body", (r"body: <requested>(?<=bytes)",)),
    Signature("grpc-message", "gRPC", "payload_too_large",
        "message larger, larger than max, exceeds maximum size, "
        "length too large",
        r"message (?:after decompression )?larger than max|gRPC message exceeds maximum size"
        r"|message length too large",
        (r"size <limit>: <requested>", r"found <requested>", r"limit is: <limit>", *BODY)),
  ),
  1205: (
    Signature("platform-cap", "AWS", "payload_too_large", "invoke endpoint, invoke function, invocation type",
        r"InvokeEndpoint\w{0,20} operation:~(?:content length exceeded|oversize body"
        r"|must have length less than)"
        r"|Request must be smaller than <limit> for the InvokeFunction"
        r"|<requested> payload is too large for the \w{1,20} invocation type",
        (r"length exceeded <limit>", r"equal to <limit>", r"\(limit <limit>"),
        unless=r"\bfrom primary|from model"),
  ),
  1210: (
    Signature("body-limit", "", "payload_too_large",
        "too large, too big, exceed, oversize body, must be smaller, larger than, size limit, was reached, "
        "too much data, too long",
        r"(?:entity|payload|\bcontent|(?:request|http) body|\bbody(?= size)"
        r"|\brequest(?=(?: is| was)? too large (?:[\"',.:(]|$)))"
        r"(?: size)?(?: is| was)?[\s_]?too[\s_]?(?:large|big|(?<=size\sis\stoo\s)long)"
        r"|\(message too big\)|length limit exceeded"
        r"|request_too_large|Too much data for max payload|has oversize body|Request must be smaller than"
        r"|payload reached size limit"
        r"|request body~Maximum size~was reached|Exceeded limit on max bytes to (?:buffer|request body)"
        r"|(?:content[\s-]length|(?:request|payload|body)(?: (?:body|payload|JSON|content))? (?:size|length)"
        r"|(?:request|JSON) (?:body|payload)|Decompressed data size)(?:[^.:\n]|\.\d){0,60}?"
        r"(?:exceed(?:s|ed)|is larger than)|bytes\)?(?: that)? exceeds the maximum allowed input size",
        BODY, unless=r"\btokens\b|context (?:length|window)|\bresponse (?:payload|size)",
        decimal=True),
    Signature("size-limit", "", "payload_too_large",
        "exceed, too long, too large, size above, must have length, max frame length",
        r"\b(?:message|upload|payload|part|attachment|(?:image|body) size|rejected because its size)\b"
        r"(?:[^.:\n]|\.\w){0,60}?(?:exceed(?:s|ed)|above) (?:the )?(?:configured )?"
        r"(?:max(?:imum)?|allowed|limit)\b(?: \w{1,12}){0,3}? (?:size|\(\d|\(Action|of \d{1,20} bytes)"
        r"|Maximum (?:upload|request|message|payload) (?:size|length) exceeded|Content.Length too long"
        r"|(?:message|upload)(?: size)? too large|at 'body' failed~must have length less than"
        r"|Max frame length of <limit> has been exceeded",
        (r"equal to <limit>", r"size <requested>(?<=bytes)", *BODY), "likely",
        unless=r"\btokens\b|context (?:length|window)|header|truncat|batch size", decimal=True),
    Signature("http-413", "", "payload_too_large", "413",
        r"""(?:HTTP/(?:1\.1|1\.0|2\.0|[\d.]{1,3})"?|\bHTTP(?: error)?|status(?:[\s_]?code)?"""
        r"|response(?:[\s_]?code)?|\bcode"
        r"""|error|\berror occurred|returned(?: error)?|responded with)["']?[\s:=(\[]{1,4}["']?413"""
        r"(?!\d| (?:bytes|rows|items|results|records|tokens|(?:ms|is|are|of)\b))"
        r"|\b413 Client Error|\| 413 \|"
        r"|\b(?:POST|PUT|PATCH):? /\S{0,200}(?: [\d.]{7,15})?\s413\b(?! (?:ms|bytes))|\b413 (?:POST|PUT) /"
        r"|\d/-?\d{1,9}/-?\d{1,9}/\+?\d{1,9}\s413\s",
        unless=r"exit code|(?:zip|area|error_)[\s_]?code\W{1,4}413",
        details=r"\b(?:POST|PUT|PATCH)\b"),
  ),

  # No proof: signs that something was killed, or failed and did not say why.
  1300: (
    Signature("bus-error", "", "shm", "bus error, sigbus", r"\bBus error\b|\bSIGBUS\b", PID, "possible",
        unless=r"PCIe"),
    Signature("sigkill", "", "host_oom", "sigkill, signal, killed, 137, exit code, return code",
        r"(?:with|by|to|signal:?|received|got|\() (?:signal )?SIGKILL|signal:? (?:9\b|killed)"
        r"|(?:^|: (?:line \d{1,6}: )?\d{1,10} )Killed(?:$|\s\S{0,80}(?:python|serve|\./))"
        r"|code=killed, status=9/"
        r"""|(?:exit(?:ed)?(?: with)?[\s_]?(?:code|status)?|return[\s_]?code)["']?[\s:=(]{1,4}(?:137|-9)\b""",
        PID, "possible"),
    Signature("silent-exit", "", "host_oom",
        "failed to start, shard cannot start, worker died, unexpectedly, terminated abruptly",
        r"(?:Shard \d{1,4}|EngineCore) failed to start|ShardCannotStart|Worker died|terminated abruptly"
        r"|(?:process|worker|proc)~(?:exited|died) unexpectedly", certainty="possible"),
  ),
}
# fmt: on

GENERAL_SIGNATURES = tuple(
    replace(row, priority=priority) for priority, rows in _BY_PRIORITY.items() for row in rows
)
