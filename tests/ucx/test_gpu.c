/* GPU memory over UCX. UCX cannot use the simulated GPU, so test_ucx_on_a_gpu.py runs this. */
#include "ucx_pair.h"

#include "support/gpu.h"

static void every_pairing_of_memory_moves(void **state)
{
    for (unsigned pairing = 1; pairing < 4; pairing++) {
        struct pair *pair =
            OPEN_UCX_PAIR(.size = 5 * MIB, .a_memory = pairing & 1, .b_memory = pairing >> 1);
        FOR_EACH_OPERATION(op)
        {
            assert_string_equal(describe(pair_move(pair, op)).backend, "ucx");
            move_shuffled_blocks(pair, op, 32 * KIB);
        }
        drop_newer_than(NULL);
    }
}

static void a_transfer_sends_what_its_stream_wrote(void **state)
{
    struct pair *pair = OPEN_UCX_PAIR(ON_GPUS, .size = MIB);
    pair_move(pair, WRITE);
    /* The driver loads its fill kernel at first use, which may wait for every stream. */
    CUDA(cuMemsetD8Async, (uintptr_t)pair->a.buffer.address, 0, MIB, NULL);
    CUDA(cuStreamSynchronize, NULL);
    struct stuck_stream *stuck = stuck_stream();
    CUDA(cuMemsetD8Async, (uintptr_t)pair->a.buffer.address, 0x5a, MIB, stuck->stream);
    plait_transfer *waiting =
        pair_post(pair, WRITE, 0, MIB, OPTIONS(.after_stream = true, .cuda_stream = stuck->stream));
    assert_error(plait_transfer_wait(waiting, 20), PLAIT_PENDING, NULL);
    drop(stuck);
    assert_ok(finish(waiting));
    assert_holds(pair->b.buffer, memset(scratch(MIB), 0x5a, MIB));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(every_pairing_of_memory_moves),
        TEST(a_transfer_sends_what_its_stream_wrote),
    };
    find_ucx();
    /* Fail rather than skip, which the exit status would not show. */
    plait_backend_info info = PLAIT_INIT(plait_backend_info);
    plait_status status = plait_backend_describe("ucx", NULL, &info);
    if (status || !(info.capabilities & PLAIT_CAN_CUDA)) {
        fprintf(stderr, "%s\n", status ? plait_last_error() : "this UCX cannot use CUDA");
        return 1;
    }
    return RUN_TESTS(tests, argv);
}
