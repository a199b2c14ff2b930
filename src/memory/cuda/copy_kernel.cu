#include "memory/cuda/copy_task.h"

namespace
{

constexpr uint32_t WARP = 32;
constexpr uint32_t LOADS_IN_FLIGHT = 4;

// Loads and stores are marked as streaming, so that they do not push the application's data out of
// the cache.
template <typename Word> __device__ void copy_words(const copy_task &task, bool gather)
{
    const uint32_t piece_words = task.length / sizeof(Word);
    const uint32_t words = piece_words * task.count;
    Word *const packed = reinterpret_cast<Word *>(task.packed);
    const auto scattered = [&](uint32_t word) {
        const uint32_t piece = task.count == 1 ? 0 : word / piece_words;
        return reinterpret_cast<Word *>(task.scattered + piece * task.stride) +
               (word - piece * piece_words);
    };

    for (uint32_t first = threadIdx.x % WARP; first < words; first += WARP * LOADS_IN_FLIGHT) {
        Word held[LOADS_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++) {
            const uint32_t word = first + i * WARP;
            if (word < words)
                held[i] = __ldcs(gather ? scattered(word) : packed + word);
        }
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++) {
            const uint32_t word = first + i * WARP;
            if (word < words)
                __stcs(gather ? packed + word : scattered(word), held[i]);
        }
    }
}

} // namespace

extern "C" __global__ void __launch_bounds__(COPY_BLOCK_THREADS)
    plait_copy(const copy_task *tasks, uint32_t task_count, uint32_t gather)
{
    const uint32_t index = blockIdx.x * COPY_TASKS_PER_BLOCK + threadIdx.x / WARP;
    if (index >= task_count)
        return;
    const copy_task task = tasks[index];
    const uint64_t alignment =
        task.scattered | task.packed | task.length | (task.count == 1 ? 0 : task.stride);
    if (alignment % 16 == 0)
        copy_words<uint4>(task, gather);
    else if (alignment % 4 == 0)
        copy_words<uint32_t>(task, gather);
    else if (alignment % 2 == 0)
        copy_words<uint16_t>(task, gather);
    else
        copy_words<uint8_t>(task, gather);
}
