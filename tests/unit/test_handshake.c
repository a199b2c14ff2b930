#include "unit/unit.h"

#include "link/handshake.h"

static const struct identity self = {.incarnation = {{1}}, .token = {{2}}};
static const struct id wrong_token = {{3}};

static struct handshake initiator, target;
static uint8_t hello[HELLO_SIZE], challenge[CHALLENGE_SIZE], proof[PROOF_SIZE];
static struct error error;

#define READER(message) (&(struct reader){.at = (message), .left = sizeof(message)})
#define WRITER(message) (&(struct writer){.start = (message), .capacity = sizeof(message)})

static int say_hello(void **state)
{
    initiator = (struct handshake){
        .hello = {.target = self.incarnation, .nonce = {{4}}, .channel_id = 7, .express = true},
        .initiator_name = "prefill"};
    target = (struct handshake){.target_nonce = {{5}}};
    hello_write(WRITER(hello), &initiator.hello);
    return 0;
}

static plait_status answer_hello(void)
{
    return hello_answer(READER(hello), WRITER(challenge), &target, &self, &error);
}

static plait_status take_challenge(const struct id *token)
{
    return challenge_read(READER(challenge), &initiator, token, &error);
}

static plait_status take_proof(void)
{
    return proof_read(READER(proof), &target, &self.token, &error);
}

static void prove(const struct id *token)
{
    assert_ok(answer_hello());
    assert_ok(take_challenge(&self.token));
    assert_ok(proof_write(WRITER(proof), &initiator, token, &error));
}

static void holders_of_the_token_accept_each_other(void **state)
{
    prove(&self.token);
    assert_ok(take_proof());
    assert_string_equal(target.initiator_name, "prefill");
    assert_int_equal(target.hello.channel_id, 7);
}

static void each_side_refuses_another_token(void **state)
{
    prove(&wrong_token);
    assert_status(take_proof(), PLAIT_ERR_AUTH);
    assert_status(take_challenge(&wrong_token), PLAIT_ERR_AUTH);
}

static void a_reflected_signature_proves_nothing(void **state)
{
    assert_ok(answer_hello());
    memset(proof, 0, sizeof proof);
    memcpy(proof + PROOF_SIZE - DIGEST_SIZE, challenge + CHALLENGE_SIZE - DIGEST_SIZE, DIGEST_SIZE);
    assert_status(take_proof(), PLAIT_ERR_AUTH);

    prove(&self.token);
    memcpy(challenge + CHALLENGE_SIZE - DIGEST_SIZE, proof + PROOF_SIZE - DIGEST_SIZE, DIGEST_SIZE);
    assert_status(take_challenge(&self.token), PLAIT_ERR_AUTH);
}

static void a_replay_fails_under_a_new_nonce(void **state)
{
    prove(&self.token);
    target.target_nonce.bytes[0]++;
    assert_status(take_proof(), PLAIT_ERR_AUTH);
    initiator.hello.nonce.bytes[0]++;
    assert_status(take_challenge(&self.token), PLAIT_ERR_AUTH);
}

static void no_byte_of_the_hello_or_the_name_can_be_changed_on_the_way(void **state)
{
    prove(&self.token);
    for (size_t i = 0; i < HELLO_SIZE; i++) {
        hello[i] ^= 1;
        assert_true(answer_hello() || take_proof());
        hello[i] ^= 1;
    }
    assert_ok(answer_hello());
    proof[0] = 'P';
    assert_status(take_proof(), PLAIT_ERR_AUTH);
}

static void a_hello_for_an_earlier_run_is_stale_at_both_ends(void **state)
{
    initiator.hello.target.bytes[0]++;
    hello_write(WRITER(hello), &initiator.hello);
    assert_status(answer_hello(), PLAIT_ERR_STALE);
    assert_status(take_challenge(&self.token), PLAIT_ERR_STALE);
}

static void another_version_is_named_at_both_ends(void **state)
{
    hello[MAGIC_SIZE] = 200;
    assert_status(answer_hello(), PLAIT_ERR_PROTOCOL);
    assert_mentions(error.text, "version 200");
    challenge[MAGIC_SIZE] = 201;
    assert_status(take_challenge(&self.token), PLAIT_ERR_PROTOCOL);
    assert_mentions(error.text, "version 201");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(holders_of_the_token_accept_each_other, say_hello),
        cmocka_unit_test_setup(each_side_refuses_another_token, say_hello),
        cmocka_unit_test_setup(a_reflected_signature_proves_nothing, say_hello),
        cmocka_unit_test_setup(a_replay_fails_under_a_new_nonce, say_hello),
        cmocka_unit_test_setup(no_byte_of_the_hello_or_the_name_can_be_changed_on_the_way,
                               say_hello),
        cmocka_unit_test_setup(a_hello_for_an_earlier_run_is_stale_at_both_ends, say_hello),
        cmocka_unit_test_setup(another_version_is_named_at_both_ends, say_hello),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
