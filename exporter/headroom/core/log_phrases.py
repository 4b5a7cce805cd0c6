"""Wording that several signatures share, in the shorthand that `core.signature.Signature` describes."""

# fmt: off
GPU = (r"cuda|\bcuMem|(?<!-)gpu(?!\d{0,3}-[a-z])|vram|\bhip|rocm|miopen|rocblas|NVRM|"
       r"cublas|cudnn|nccl|tensorrt|\btrt|vulkan|sycl|\bxpu|metal|\bmps\b"
       r"|\bhbm|(?:device|video) memory|amdgpu|\bdrm\b|directml"
       r"|(?<!-)\b(?:[hnt]pu|mlu|musa|rmm)\b(?!-)|\b(?:acl)?rtMalloc|\bEL0004\b|\bDRAM buffer")
NEURON = r"neuron|\bnrtd?(?:\b|_)|\btdrv\b|\bnmgr\b|trainium|inferentia"
HOST = (r"(?<!-)\bcpu(?![a-z:-])|(?:host|pinned|system|main) (?:memory|buffer|alloc)"
        r"|cuda_?host|HostAlloc|MallocHost|HostMalloc|HostMemory|HostRegister|\bRAM\b|bytes on host")
SHM = r"/dev/shm|\bshm|_shm|shared[\s_]?mem|</torch_|/psm_|SemLock|sem_open|interprocess"
# Why a healthy start without a usable GPU cannot pin memory.
NO_DRIVER = (r"driver version is insufficient|no CUDA-capable device|operation not supported"
             r"|unsupported display driver|no pinned memory pool|driver is a stub|initialization error")
NEW_TASK = (r"pthread_?create|\bv?fork\b(?!\.py|/(?!exec))|\bclone3?\(|spawn(?:ing)?\b(?!\.py)"
            r"|ThreadPoolBuildError"
            r"|(?:creat|start|launch|initiali[sz])(?:e|ing)?\s(?:\w{1,12}\s){0,3}?(?:thread|process)"
            r"|\bwhat\(\): Resource"
            r"|thread[\s_:]{1,2}(?:creat|constr|resource_error)|OMP: System error"
            r"|\bthread: Resource|\(src/thread\.cpp|failed to execute /|Cannot run program")
NOT_SHORT_OF_TASKS = (r"not permitted|EPERM|Permission denied|Invalid argument|EINVAL|allocate memory|ENOMEM"
                      r"|not implemented|interpreter shutdown|errno[\s:=]{1,3}(?:1|12|22)\b"
                      # A web service's threads and forks are conversations and repositories.
                      r"|\b(?:HTTP|status|code)[\s:=]{1,3}[45]\d\d\b|Forbidden|Unauthorized|\b404 Not Found"
                      r"|Bad Request")
# A pod that has not started has run out of nothing.
UNSCHEDULED = r"nodes are available|FailedScheduling|Insufficient [\w.]{1,30}\.com/"
NOT_SHORT_OF_RAM = (r"static TLS|ibv_|MEMLOCK|failed to mlock|of pinned memory|\(Allocation Failure\)"
                    rf"|{UNSCHEDULED}|{NO_DRIVER}")
ERROR = r"error|fatal|fail|exception|panic|abort|crit|\berr\b|\bE\d{4}\b|\bran\b|died|crash|terminat|kill"
# Quoted with any signature's match that it directly precedes.
EXCEPTION_NAME = r"\b(?:Runtime|OS|IO|Value|(?:torch\.(?:cuda\.)?)?OutOfMemory)Error: \Z"
NO_MEMORY = (r"out[\s_-]?of[\s_-]?(?:(?:(?:device|host|gpu|cpu|video|system)[\s_]?)?memory|V?RAM\b)"
             r"|(?:not enough|insufficient|no available|(?:not|n't) have enough)"
             r"(?: (?:free|available|device|host|gpu|cuda|system|video|physical)){0,2} (?:memory|V?RAM\b)"
             r"|memory (?:is )?(?:not available|insufficient|not enough)"
             r"|memory (?:resources are|is|was|has been) exhausted"
             r"|(?:requires|needs)~(?:memory|V?RAM)\b~but only~(?:available|free)"
             r"|(?:requires|needs) more (?:\w{1,8} )?memory(?: \(~\))? than~available"
             r"|\b(?:ran|went|hit|due to|killed:|died:|received|caused|caught|encountered|(?:error|fatal)\W)"
             r"\s(?:an\s)?(?:(?:CPU|GPU|CUDA|host)\s)?OOM\b|\b(?:CPU|GPU|CUDA|host) OOM(?=[,:!]|\.?$)"
             r"|\bOOM (?:occurred|detected)|\b(?:CUDA|GPU) OOM (?:error|during|while|on|at)\b")
NO_MEMORY_CUES = ("out of memory, device memory, host memory, gpu memory, cpu memory, video memory, "
                  "system memory, cuda memory, enough memory, insufficient memory, free memory, "
                  "physical memory, more memory, enough vram, insufficient vram, of vram, free vram, "
                  "available vram, of ram, enough ram, insufficient ram, free ram, "
                  "available ram, system ram, gpu ram, "
                  "available memory, memory not, memory is not, memory is insufficient, ran oom, "
                  "went oom, hit oom, an oom, due to oom, killed oom, died oom, oom occurred, oom detected, "
                  "received oom, caused oom, caught oom, encountered oom, error oom, fatal oom, cpu oom, "
                  "gpu oom, cuda oom, host oom, memory resources are, memory is exhausted, "
                  "memory was exhausted, memory has been, memory but only, ram but only")
NO_ALLOCATION = (r"(?:fail(?:ed|ure)? to|unable to|could ?n[o']t|can ?n?[o']t) (?:m|c|re)?alloc(?:ate)?d?"
                 r"(?! (?:an? |the )?(?:ip\b|port|address|tty|pty|id\b|for range|devices?\b(?! mem)|node"
                 r"|irq|slot|logical|enough NC|Neuron ?Core|requests|subtasks|directory watch))"
                 r"|\b(?:m|c|re)?alloc(?:ation)?(?: of~| still)? fail(?:ed|ure)|\berror allocating")
NO_ALLOCATION_CUES = ("to alloc, to malloc, to calloc, to realloc, not alloc, nt alloc, alloc fail, "
                      "allocation fail, allocation still, allocation of, alloc of, error allocating")

ASKED = (r"\(<requested>(?<=bytes)\)", r"\(<requested>(?<=\dB)\)", r"allocate buffer: <requested>",
         r"(?:alloc(?:ate|ating|ation of)?|map|requested) (?:another )?<requested>",
         r"(?:of|byte|with|requested|attempted|buffer) size(?: of)?[:=]? <requested>",
         r"\bsize ?[:=] <requested>", r"\b(?:requires|needs) <requested>(?<=b)",
         r"alloc(?:ate)?\s(?:[a-z]{1,8}\s){1,3}<requested>(?<=bytes)")
DEVICE = (r"\b(?:device(?: ordinal)?|GPU|CUDA|ROCm|Vulkan|SYCL)[\s_:=#]{0,2}<device>(?!\.\d| [kmg]i?b)",)
FREE = (r"<free>(?<=[bsgm]) (?:is )?(?:free|available)(?! ?[:=])",
        r"\b(?:free|available)(?: memory)?[:=] <free>",
        r"available memory is only <free>", r"\btotal(?: memory)?[:=] <capacity>",
        r", available <free>(?<=b)")
ANY = ASKED + DEVICE + FREE
PYTORCH = (r"tried to allocate <requested>", r"(?:[GNX]PU|MLU) <device>(?= (?:[;h]|\Z))",
           r"<capacity> total capacity",
           r"total capaci?ty of <capacity>", r"(?:which|;) <free> (?:is )?free", r"<limit>(?<=[bs]) allowed",
           r"<used> (?:already allocated|is allocated by PyTorch)", r"<reserved> reserved in total",
           r"<cached> (?:is reserved by PyTorch|cached)", r"Requested : <requested>",
           r"Currently allocated : <used>", r"Device limit : <capacity>", r"to CUDA\) ?: <free>",
           r"max allowed: <limit>", r"on device <device>")
BFC = (r"rounded to <requested>", *ASKED, r"GPU[_:]<device>", r"device ordinal <device>")
PID = (r"\bpid[\s:=(]{1,3}<pid>", r"\bprocess <pid>")
BODY = (r"\(<requested> vs\.? <limit>\)", r"<requested> > <limit>",
        r"(?:max(?:imum)?|limit|allowed)[a-z\s_]{0,30}[\s:=(]{1,3}<limit>",
        r"(?:exceed(?:s|ed)|(?:larger|smaller|greater|bigger|more) than)(?: the)? <limit>",
        r"(?:actual|received)[a-z\s]{0,12}[\s:=(]{1,3}<requested>",
        r"(?:size|length|payload|body)(?: of| is)?[\s:=(]{1,3}<requested>(?=\)? (?:,|is|that|exceed|[>(]))")
KUBELET = (r"Threshold quantity: <limit>", r"available: <free>", r"was using <used>",
           r"""(?:limit(?: of containers)?) "?<limit>""")
# fmt: on
