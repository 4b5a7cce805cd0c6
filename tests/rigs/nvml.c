/* A stand-in libnvidia-ml.so.1. Every call reads the state file afresh; nvml.py writes it.
 * Signatures and errors follow nvml.h, version 13. Processes in containers follow gpu_rmapi.c of NVIDIA's open
 * kernel modules. */
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, FUNCTION_NOT_FOUND = 13, GPU_IS_LOST = 15,
    VERSION_MISMATCH = 25, MAX_DEVICES = 64, MAX_PROCESSES = 256, MAX_XIDS = 256, XID_EVENT = 8,
};

typedef unsigned long long bytes;
typedef struct { bytes total, free, used; } Memory;
typedef struct { unsigned version; bytes total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { uintptr_t device; bytes type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { int registered[MAX_DEVICES], delivered; } EventSet;
typedef struct {
    int parent, instance, mig, numa_node, memory_error, process_error; /* parent is -1 for a whole GPU. */
    bytes total, reserved, used;
    char fault[16], uuid[96], name[96];
} Device;
typedef struct {
    char driver[32];
    int init_error, devices, processes, holder[MAX_PROCESSES], is_mps[MAX_PROCESSES];
    int xids, xid_device[MAX_XIDS], xid[MAX_XIDS];
    Device device[MAX_DEVICES];
    Process process[MAX_PROCESSES];
} State;

static atomic_int references, generation, hanging, lost[MAX_DEVICES];
static int listed[MAX_DEVICES], listed_count; /* The GPUs found at initialisation. */
static _Thread_local State state;

/* What one living process has taken of the first GPU, through the CUDA calls at the end of this file. */
static void load_allocation(void) {
    const char *path = getenv("CUDA_STAND_IN_STATE");
    FILE *file = path ? fopen(path, "r") : NULL;
    Process *p = &state.process[state.processes];
    if (file && fscanf(file, "%u %llu", &p->pid, &p->used) == 2 && !kill(p->pid, 0))
        state.is_mps[state.processes] = 0, state.holder[state.processes++] = 0, state.device[0].used += p->used;
    if (file) fclose(file);
}

static void load(void) {
    char line[512];
    const char *path = getenv("NVML_STAND_IN_STATE");
    FILE *file = path ? fopen(path, "r") : NULL;
    state.init_error = DRIVER_NOT_LOADED;
    state.devices = state.processes = state.xids = 0;
    while (file && fgets(line, sizeof line, file)) {
        Device *d = &state.device[state.devices];
        Process *p = &state.process[state.processes];
        sscanf(line, "driver %31s %d", state.driver, &state.init_error);
        state.devices += 12 == sscanf(line, "device %d %d %d %d %d %d %llu %llu %llu %15s %95s %95[^\n]",
            &d->parent, &d->instance, &d->mig, &d->numa_node, &d->memory_error, &d->process_error, &d->total,
            &d->reserved, &d->used, d->fault, d->uuid, d->name);
        state.processes += 4 == sscanf(line, "process %d %d %u %llu", &state.holder[state.processes],
            &state.is_mps[state.processes], &p->pid, &p->used);
        state.xids += 2 == sscanf(line, "xid %d %d", &state.xid_device[state.xids], &state.xid[state.xids]);
    }
    if (file) fclose(file);
    load_allocation();
}

static void enter(const char *function) {
    const char *path = getenv("NVML_STAND_IN_CALLS");
    FILE *calls = path ? fopen(path, "a") : NULL;
    if (calls) fprintf(calls, "%s\n", function), fclose(calls);
    load();
}

static uintptr_t handle_of(int id) { return (uintptr_t)generation * MAX_DEVICES + id; }
static int has_fault(int id, const char *fault) { return !strcmp(state.device[id].fault, fault); }

/* A handle dies at shutdown, and a lost GPU stays lost until the library is initialised again. */
static int reach(uintptr_t handle) {
    int id = handle % MAX_DEVICES;
    if (!references) return UNINITIALIZED;
    if (handle != handle_of(id) || id >= state.devices) return INVALID_ARGUMENT;
    int gpu = state.device[id].parent < 0 ? id : state.device[id].parent;
    hanging++;
    while (has_fault(gpu, "hang")) usleep(20000), load();
    hanging--;
    if (has_fault(gpu, "lost") || has_fault(gpu, "removed")) lost[gpu] = 1;
    return lost[gpu] ? GPU_IS_LOST : has_fault(gpu, "denied") ? NO_PERMISSION : OK;
}

#define DEVICE(handle) \
    enter(__func__); \
    int error = reach(handle), id = (handle) % MAX_DEVICES; \
    if (error) return error; \
    Device *d __attribute__((unused)) = &state.device[id]

int nvmlInitWithFlags(unsigned flags) {
    enter(__func__);
    if (state.init_error) return state.init_error;
    if (references++) return OK;
    generation++;
    listed_count = 0;
    for (int id = 0; id < state.devices; id++) {
        lost[id] = 0;
        if (state.device[id].parent < 0 && !has_fault(id, "removed")) listed[listed_count++] = id;
    }
    return OK;
}

int nvmlShutdown(void) {
    enter(__func__);
    if (hanging) abort(); /* It would free what the other call is using. */
    if (references) references--;
    return OK;
}

const char *nvmlErrorString(int error) { return "Stand-in error"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    enter(__func__);
    snprintf(text, size, "%s", state.driver);
    return references ? OK : UNINITIALIZED;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    enter(__func__);
    *count = listed_count;
    return references ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
    if (index >= (unsigned)listed_count) return INVALID_ARGUMENT;
    DEVICE(handle_of(listed[index]));
    *handle = handle_of(id);
    return OK;
}

/* Device files need not be numbered in NVML's order, so here they go the other way. */
int nvmlDeviceGetMinorNumber(uintptr_t handle, unsigned *minor) {
    DEVICE(handle);
    *minor = state.devices - 1 - id;
    return OK;
}

int nvmlDeviceGetName(uintptr_t handle, char *text, unsigned size) {
    DEVICE(handle);
    snprintf(text, size, "%s", d->name);
    return OK;
}

int nvmlDeviceGetUUID(uintptr_t handle, char *text, unsigned size) {
    DEVICE(handle);
    snprintf(text, size, "%s", d->uuid);
    return OK;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, Memory *memory) {
    DEVICE(handle);
    *memory = (Memory){d->total, d->total - d->reserved - d->used, d->reserved + d->used};
    return d->memory_error;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t handle, MemoryV2 *memory) {
    DEVICE(handle);
    if (atoi(state.driver) < 510) return FUNCTION_NOT_FOUND;
    if (memory->version != (2u << 24 | sizeof *memory)) return VERSION_MISMATCH;
    *memory = (MemoryV2){memory->version, d->total, d->reserved, d->total - d->reserved - d->used, d->used};
    return d->memory_error;
}

/* Before 565, gpuFindClientInfoWithPidIterator compares the PID that it is given with the host's. */
static int finds_no_memory(void) {
    struct stat namespace;
    return atoi(state.driver) < 565 && !stat("/proc/self/ns/pid", &namespace) && namespace.st_ino != 0xEFFFFFFC;
}

static int list_processes(int id, int mps, unsigned *count, Process *processes) {
    if (state.device[id].process_error) return state.device[id].process_error;
    unsigned room = *count;
    *count = 0;
    for (int i = 0; i < state.processes; i++)
        if (state.holder[i] == id && state.is_mps[i] == mps && ++*count <= room) {
            processes[*count - 1] = state.process[i];
            if (finds_no_memory()) processes[*count - 1].used = 0;
        }
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(uintptr_t handle, unsigned *count, Process *processes) {
    DEVICE(handle);
    return list_processes(id, 0, count, processes);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, Process *processes) {
    DEVICE(handle);
    return list_processes(id, 1, count, processes);
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, Process *processes) {
    load();
    if (atoi(state.driver) < 510) return FUNCTION_NOT_FOUND;
    return nvmlDeviceGetComputeRunningProcesses_v2(handle, count, processes);
}

int nvmlDeviceGetMigMode(uintptr_t handle, unsigned *current, unsigned *pending) {
    DEVICE(handle);
    *current = *pending = d->mig;
    return d->mig ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t handle, unsigned *count) {
    DEVICE(handle);
    *count = d->mig ? 7 : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t handle, unsigned index, uintptr_t *mig) {
    DEVICE(handle);
    for (int child = 0; child < state.devices; child++)
        if (state.device[child].parent == id && index-- == 0) return *mig = handle_of(child), OK;
    return NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(uintptr_t handle, unsigned *instance) {
    DEVICE(handle);
    *instance = d->instance;
    return d->parent < 0 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetNumaNodeId(uintptr_t handle, unsigned *node) {
    DEVICE(handle);
    *node = d->numa_node;
    return d->numa_node < 0 ? NOT_SUPPORTED : OK;
}

int nvmlEventSetCreate(EventSet **set) {
    enter(__func__);
    *set = calloc(1, sizeof **set);
    (*set)->delivered = state.xids; /* Earlier ones are not recorded. */
    return OK;
}

int nvmlEventSetFree(EventSet *set) { return enter(__func__), free(set), OK; }

int nvmlDeviceRegisterEvents(uintptr_t handle, bytes types, EventSet *set) {
    DEVICE(handle);
    set->registered[id] |= types & XID_EVENT;
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    enter(__func__);
    while (set->delivered < state.xids) {
        int next = set->delivered++, id = state.xid_device[next];
        if (set->registered[id]) return *event = (Event){handle_of(id), XID_EVENT, state.xid[next], -1, -1}, OK;
    }
    usleep(1000 * milliseconds);
    return TIMEOUT;
}

/* The same file is libcuda.so.1, with just enough to allocate. */
enum { CUDA_ERROR_OUT_OF_MEMORY = 2 };

int cuInit(unsigned flags) { return enter(__func__), OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return OK; }
int cuCtxSetCurrent(void *context) { return OK; }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_OUT_OF_MEMORY", OK; }

int cuMemAlloc_v2(bytes *pointer, size_t size) {
    static bytes taken;
    load();
    Device *d = &state.device[0];
    if (size > d->total - d->reserved - d->used) return CUDA_ERROR_OUT_OF_MEMORY;
    FILE *file = fopen(getenv("CUDA_STAND_IN_STATE"), taken ? "r+" : "w"); /* Never seen empty again. */
    fprintf(file, "%d %llu\n", getpid(), taken += size);
    return fclose(file);
}
