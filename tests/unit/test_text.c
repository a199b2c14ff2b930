/* Values as people type them, and text that is safe to print. */
#include "unit/unit.h"

#include "base/address.h"
#include "base/clock.h"
#include "base/parse.h"
#include "base/settings.h"

#include <stdlib.h>

static struct error error;

#define REFUSED 0xdeadbeef

static uint64_t parsed(plait_status (*parse)(const char *, uint64_t *, struct error *),
                       const char *text)
{
    uint64_t value;
    if (!parse(text, &value, &error))
        return value;
    assert_status(error.status, PLAIT_ERR_INVALID);
    assert_mentions(error.text, text);
    return REFUSED;
}

static void sizes_take_binary_and_decimal_units(void **state)
{
    assert_int_equal(parsed(parse_size, " 4096\n"), 4096);
    assert_int_equal(parsed(parse_size, "64k"), 64 * KIB);
    assert_int_equal(parsed(parse_size, "64 MiB"), 64 * MIB);
    assert_int_equal(parsed(parse_size, ".5Mi"), 512 * KIB);
    assert_int_equal(parsed(parse_size, "1.5GB"), 1500000000);
    assert_int_equal(parsed(parse_size, "18446744073709551615"), UINT64_MAX);
    const char *const wrong[] = {"",
                                 "MiB",
                                 "-1",
                                 "1.5",
                                 "1,5G",
                                 "1..2K",
                                 "1e3",
                                 "0x10",
                                 "4 2",
                                 "16777216T",
                                 "18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(parsed(parse_size, wrong[i]), REFUSED);
}

static void durations_are_seconds_unless_they_say_otherwise(void **state)
{
    assert_int_equal(parsed(parse_duration, "30"), 30 * SECOND);
    assert_int_equal(parsed(parse_duration, "0.25s"), 250 * MILLISECOND);
    assert_int_equal(parsed(parse_duration, "500MS"), 500 * MILLISECOND);
    assert_int_equal(parsed(parse_duration, "2 min"), 120 * SECOND);
    assert_int_equal(parsed(parse_duration, "30 sec"), 30 * SECOND);
    assert_int_equal(parsed(parse_duration, "1h"), 3600 * SECOND);
    assert_int_equal(parsed(parse_duration, "1.5 Hours"), 5400 * SECOND);
    assert_int_equal(parsed(parse_duration, "1h30m0s"), 5400 * SECOND);
    assert_int_equal(parsed(parse_duration, " 1 min 30 s "), 90 * SECOND);
    const char *const wrong[] = {"", "soon", "1h30", "1 30s", "1,5s", "-1s", "s", "1e3"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(parsed(parse_duration, wrong[i]), REFUSED);
    assert_int_equal(parsed(parse_duration, "99999999999s"), REFUSED);
}

/* None of these is a name, so the resolver is not asked. */
static void addresses_may_leave_out_the_host_or_the_port(void **state)
{
    const char *const cases[][2] = {{"10.0.0.2", "10.0.0.2:8888"},
                                    {" 10.0.0.2:80 ", "10.0.0.2:80"},
                                    {"::1", "[::1]:8888"},
                                    {"[::1]", "[::1]:8888"},
                                    {"[fd00::2]:65535", "[fd00::2]:65535"},
                                    {":0", "[::]:0"},
                                    {"*:80", "[::]:80"},
                                    {"19000", "[::]:19000"},
                                    {"65536", "invalid"},
                                    {"9000:8888", "invalid"},
                                    {"", "invalid"},
                                    {"[::1", "invalid"},
                                    {"[::1]80", "invalid"},
                                    {"10.0.0.2:", "invalid"},
                                    {"10.0.0.2:65536", "invalid"},
                                    {"10.0.0.0/24", "invalid"},
                                    {"tcp://10.0.0.2:80", "invalid"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address = {0};
        plait_status status =
            address_resolve(cases[i][0], DEFAULT_PORT, &address, &(size_t){1}, &error);
        struct address_text found = address_format(&address);
        assert_string_equal(status ? plait_status_name(status) : found.text, cases[i][1]);
    }
}

static struct settings settings;

#define LOAD(...) settings_load(&settings, (const char *const[]){__VA_ARGS__, NULL}, &error)

static void settings_forgive_case_and_spaces(void **state)
{
    assert_ok(LOAD(" Channels = 4 ", "lend=OFF", "open=yes", "peer_timeout=Never",
                   "scheduler=Round-Robin", "window=1 mib", "secret= a=b c\n"));
    assert_int_equal(settings.channels, 4);
    assert_true(!settings.lend && settings.open && settings.round_robin);
    assert_int_equal(settings.peer_timeout_ns, 0);
    assert_int_equal(settings.window_bytes, MIB);
    assert_string_equal(settings.secret, "a=b c");
}

static void settings_take_the_spellings_that_people_type(void **state)
{
    const char *const cases[][2] = {{"log=WARNING", "log=warn"},
                                    {"log=none", "log=off"},
                                    {"log=trace", "log=debug"},
                                    {"metrics=Off", "metrics="},
                                    {"metrics=true", "metrics=9400"},
                                    {"open=Y", "open=true"},
                                    {"lend=disabled", "lend=false"},
                                    {"peer_timeout=inf", "peer_timeout=never"},
                                    {"rails=all", "rails="},
                                    {"rails='eth1'", "rails=eth1"},
                                    {"window=default", "window=8MiB"},
                                    {"channels=\"8\"", "channels=8"},
                                    {"scheduler=round_robin", "scheduler=round-robin"}};
    static struct settings usual;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memset(&settings, 0, sizeof settings);
        assert_ok(LOAD(cases[i][1]));
        usual = settings;
        memset(&settings, 0, sizeof settings);
        assert_ok(LOAD(cases[i][0]));
        assert_memory_equal(&settings, &usual, sizeof usual);
    }
    assert_ok(LOAD("backends=nccl_net; UCX", "secret='off'"));
    assert_int_equal(settings.link_backend, BACKEND_NCCL_NET);
    assert_int_equal(settings.backend_count, 2);
    assert_string_equal(settings.secret, "'off'");
}

static struct variable_name meant_by(const char *name, const char *value)
{
    struct variable_name meant = {""};
    struct mistyped_variable found;
    setenv(name, value, 1);
    for (size_t position = 0; settings_next_mistyped(&position, &found);)
        if (strcmp(found.typed.text, name) == 0)
            meant = found.meant;
    unsetenv(name);
    return meant;
}

static void a_near_miss_names_the_right_variable_and_those_of_a_service_do_not(void **state)
{
    const char *const cases[][3] = {{"PLAIT_SECERT", "x", "PLAIT_SECRET"},
                                    {"plait_secret", "x", "PLAIT_SECRET"},
                                    {"PLAIT_WORKER", "2", "PLAIT_WORKERS"},
                                    {"PLAIT_PEERTIMEOUT", "5s", "PLAIT_PEER_TIMEOUT"},
                                    {"PLAIT_LOG_LEVEL", "info", "PLAIT_LOG"},
                                    {"PLAIT_METRICS_PORT", "9400", "PLAIT_METRICS"},
                                    {"PLAIT_NCCL_CHANELS", "4", "PLAIT_NCCL_CHANNELS"},
                                    {"PLAIT_NCCL_CHANNELS", "4", ""},
                                    {"PLAIT_ETCD_LEASE", "5s", ""},
                                    {"PLAIT_BUILD_DIR", "build", ""},
                                    {"PLAIT_", "x", ""},
                                    {"PLAIT_SERVICE_HOST", "10.0.0.1", ""},
                                    {"PLAIT_SERVICE_PORT_METRICS", "9400", ""},
                                    {"PLAIT_PORT", "tcp://10.0.0.1:8888", ""},
                                    {"PLAIT_METRICS_PORT", "tcp://10.0.0.1:9400", ""},
                                    {"PLAIT_ETCD_SERVICE_HOST", "10.0.0.1", ""},
                                    {"PLAIT_ETCD_PORT_2379_TCP_ADDR", "10.0.0.1", ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct variable_name meant = meant_by(cases[i][0], cases[i][1]);
        assert_string_equal(meant.text, cases[i][2]);
    }
}

static void options_override_the_environment_and_empty_means_default(void **state)
{
    setenv("PLAIT_CHANNELS", "3", 1);
    assert_ok(LOAD(NULL));
    assert_int_equal(settings.channels, 3);
    assert_ok(LOAD("channels=5"));
    assert_int_equal(settings.channels, 5);
    assert_ok(LOAD("channels="));
    assert_int_equal(settings.channels, 0);
    setenv("PLAIT_CHANNELS", "many", 1);
    assert_status(LOAD(NULL), PLAIT_ERR_INVALID);
    assert_mentions(error.text, "PLAIT_CHANNELS");
    unsetenv("PLAIT_CHANNELS");
}

static void a_wrong_setting_says_what_would_be_right(void **state)
{
    const char *const cases[][2] = {{"channels=65", "between 1 and 64"},
                                    {"log=loud", "off, error, warn"},
                                    {"open=maybe", "neither true nor false"},
                                    {"chanels=1", "no setting \"chanels\"; did you mean channels?"},
                                    {"channels", "name=value"},
                                    {"etcd_password hush", "\"etcd_password\" is not"},
                                    {"etcd_user:me:hush=", "\"etcd_user\" is not"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_status(LOAD(cases[i][0]), PLAIT_ERR_INVALID);
        assert_mentions(error.text, cases[i][1]);
    }
}

static void messages_keep_utf8_and_lose_what_a_terminal_would_act_on(void **state)
{
    const char *const cases[][2] = {
        {"é € 😀 %s", "é € 😀 %s"},     {"\x1b[2J\r\n\t\x7f", "?[2J????"},
        {"\xc2\x9b", "??"},           /* a control character beyond ASCII */
        {"\xc0\xaf", "??"},           /* too long a form */
        {"\xed\xa0\x80", "???"},      /* a surrogate */
        {"\xf4\x90\x80\x80", "????"}, /* past the last code point */
        {"\xe2\x82", "??"},           /* cut short */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fail(&error, PLAIT_ERR_INVALID, "%s", cases[i][0]);
        assert_string_equal(error.text, cases[i][1]);
    }
}

static void a_message_that_is_cut_inside_a_character_stays_valid(void **state)
{
    fail(&error, PLAIT_ERR_INVALID, "%*s€", ERROR_TEXT_SIZE - 3, "");
    assert_string_equal(error.text + ERROR_TEXT_SIZE - 3, "??");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_binary_and_decimal_units),
        cmocka_unit_test(durations_are_seconds_unless_they_say_otherwise),
        cmocka_unit_test(addresses_may_leave_out_the_host_or_the_port),
        cmocka_unit_test(settings_forgive_case_and_spaces),
        cmocka_unit_test(settings_take_the_spellings_that_people_type),
        cmocka_unit_test(a_near_miss_names_the_right_variable_and_those_of_a_service_do_not),
        cmocka_unit_test(options_override_the_environment_and_empty_means_default),
        cmocka_unit_test(a_wrong_setting_says_what_would_be_right),
        cmocka_unit_test(messages_keep_utf8_and_lose_what_a_terminal_would_act_on),
        cmocka_unit_test(a_message_that_is_cut_inside_a_character_stays_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
