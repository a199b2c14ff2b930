/* With NCCL's protocol LL a GPU reads a receive's buffer while it fills. Each aligned word there is
 * four bytes of data and then a flag, and the data is taken as soon as its flag shows. */
#include "memory/layout.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum {
    WORDS = 40,
    DATA = 0x11223344,
    FLAG = 7
};

struct word {
    uint32_t data, flag;
};

static _Alignas(64) struct word buffer[WORDS];
static volatile sig_atomic_t torn;

static void look(int signal_number)
{
    for (const volatile struct word *word = buffer; word < buffer + WORDS; word++)
        torn |= word->flag == FLAG && word->data != DATA;
}

/* The processor then raises SIGTRAP after each instruction. Elsewhere, only results are seen. */
__attribute__((noinline)) static void toggle_stepping(void)
{
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
    __asm__ volatile("pushfq; xorq $0x100, (%%rsp); popfq" ::: "memory", "cc");
#endif
}

static void a_flag_never_shows_before_its_data_wherever_the_payload_is_cut(void **state)
{
    struct word sent[WORDS];
    for (size_t i = 0; i < WORDS; i++)
        sent[i] = (struct word){DATA, FLAG};
    struct error error;
    struct layout layout;
    layout_init(&layout);
    assert_int_equal(layout_add_buffer(&layout, buffer, sizeof buffer, &error), PLAIT_OK);
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = look}, NULL);
    for (size_t cut = 1; cut < sizeof sent; cut += 3) {
        memset(buffer, 0, sizeof buffer);
        struct layout_position position = {0};
        toggle_stepping();
        layout_unpack(&layout, &position, (uint8_t *)sent, cut);
        layout_unpack(&layout, &position, (uint8_t *)sent + cut, sizeof sent - cut);
        toggle_stepping();
        if (torn)
            fail_msg("a flag came first, with a cut after %zu bytes", cut);
        assert_memory_equal(buffer, sent, sizeof sent);
    }
    layout_destroy(&layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flag_never_shows_before_its_data_wherever_the_payload_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
