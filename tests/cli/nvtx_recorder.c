/* Stands in for a profiler: it attaches through NVTX's injection interface and prints each range.
 * With -DNVIDIA_HEADER it takes the layouts and numbers from NVIDIA's own header. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#ifdef NVIDIA_HEADER
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#else
enum {
    NVTX_ETID_CALLBACKS = 1,
    NVTX_CB_MODULE_CORE2 = 5,
    NVTX_CBID_CORE2_DomainRangeStartEx = 2,
    NVTX_CBID_CORE2_DomainRangeEnd = 3,
    NVTX_CBID_CORE2_DomainCreateA = 12,
    NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 = 1,
    NVTX_MESSAGE_TYPE_ASCII = 1,
};
typedef void (*NvtxFunctionPointer)(void);
typedef struct {
    size_t struct_size;
    int (*GetModuleFunctionTable)(int module, NvtxFunctionPointer ***table, unsigned *size);
} NvtxExportTableCallbacks;
typedef struct {
    uint16_t version, size;
    uint32_t category_and_color[3];
    int32_t payloadType;
    struct {
        uint64_t ullValue;
    } payload;
    int32_t messageType;
    struct {
        const char *ascii;
    } message;
} nvtxEventAttributes_t;
#endif

static const char *create_domain(const char *name)
{
    return name;
}

static uint64_t start_range(const char *domain, const nvtxEventAttributes_t *event)
{
    static atomic_uint next;
    unsigned id = next++;
    if (event->size == sizeof *event && event->payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 &&
        event->messageType == NVTX_MESSAGE_TYPE_ASCII)
        fprintf(stderr, "start %s %u %ju %s\n", domain, id, (uintmax_t)event->payload.ullValue,
                event->message.ascii);
    return id;
}

static void end_range(const char *domain, uint64_t id)
{
    fprintf(stderr, "end %s %ju\n", domain, (uintmax_t)id);
}

int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t));
int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t))
{
    const NvtxExportTableCallbacks *callbacks = get_export(NVTX_ETID_CALLBACKS);
    NvtxFunctionPointer **table = NULL;
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) ||
        size <= NVTX_CBID_CORE2_DomainCreateA)
        return 0;
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
    return 1;
}
