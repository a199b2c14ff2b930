"""Disaggregated serving over PLAIT, pulled and pushed, gives the tokens of one instance."""

from contextlib import contextmanager

from tiny_llama import KV_BYTES_PER_TOKEN, prompt

from bench.vllm.server import answer, tokens, total

BLOCK = 128
LONG = prompt(1000)


def cache_bytes(text):
    return -(-len(text) // BLOCK) * BLOCK * KV_BYTES_PER_TOKEN


def received(server, **labels):
    return server.plait_metric("rail_received_bytes_total", **labels)


def alone(site, text):
    return tokens(site.neighbour.ask(text))


def hand_over(site, decode, text):
    return decode.ask(text, kv_transfer_params=site.prefill.prefill(text))


def check(site, decode, *texts):
    """All at once. Decode could get the same tokens by computing the cache itself."""

    def adopted():
        return decode.vllm_metric("prompt_tokens_by_source_total", source="external_kv_transfer")

    expected = [alone(site, text) for text in texts]
    bytes_before, tokens_before = received(decode), adopted()
    handovers = [site.prefill.prefill(text) for text in texts]
    requests = [
        decode.ask(text, kv_transfer_params=handover)
        for text, handover in zip(texts, handovers, strict=True)
    ]
    assert list(map(tokens, requests)) == expected
    assert received(decode) - bytes_before == sum(map(cache_bytes, texts))
    assert adopted() - tokens_before >= sum(len(text) - 1 for text in texts)


@contextmanager
def during_a_transfer(site):
    """Gives decode's request once a little of its cache has come, on every rail."""
    rates = dict(site.rails.rates)
    before = {rail: site.rails.counted_bytes("b", rail, "rx") for rail in rates}
    for rail in rates:
        site.rails.rate(rail, "4mbit")
    try:
        start = received(site.decode)
        request = hand_over(site, site.decode, LONG)
        site.decode.wait_until(
            lambda: all(site.rails.counted_bytes("b", i, "rx") > before[i] + 1e5 for i in rates)
        )
        assert received(site.decode) - start < cache_bytes(LONG)
        yield request
    finally:
        for rail, rate in rates.items():
            site.rails.rate(rail, rate)


def wait_for_free_blocks(*servers):
    for server in servers:
        server.wait_until(lambda server=server: server.vllm_metric("kv_cache_usage_perc") == 0)


def test_every_rail_carries_the_cache_to_each_rank(site):
    for length in (5, 128, 300, 1000):
        check(site, site.decode, prompt(length))
    for rail in site.rails.rates:
        assert received(site.decode, rail=f"eth{rail}") > 0
    assert site.prefill.plait_metric("rail_sent_bytes_total") == received(site.decode)


def test_each_rank_has_a_port_whose_metrics_name_the_peers_host(site):
    check(site, site.decode, prompt(5))
    for server, peer in ((site.prefill, site.decode), (site.decode, site.prefill)):
        for page in server.plait_pages():
            assert total(page, "plait_rail_channels", peer_host=peer.host) > 0


def test_requests_at_once_each_get_their_own_cache(site):
    check(site, site.decode, *(prompt(length) for length in range(40, 360, 40)))
    wait_for_free_blocks(site.prefill, site.decode)


def test_on_one_host_the_cache_goes_through_shared_memory(site):
    def on_loopback():
        return int(site.rails.configure("a", "cat /sys/class/net/lo/statistics/rx_bytes"))

    check(site, site.neighbour, prompt(5), prompt(300))
    # Prefill's ranks talk over loopback while they compute.
    handover = site.prefill.prefill(LONG)
    start, before = received(site.neighbour), on_loopback()
    result = tokens(site.neighbour.ask(LONG, kv_transfer_params=handover))
    assert on_loopback() - before < cache_bytes(LONG) / 10
    assert received(site.neighbour) - start == cache_bytes(LONG)
    assert result == alone(site, LONG)


def test_a_request_aborted_in_its_transfer_frees_its_blocks(site):
    with during_a_transfer(site) as request:
        request.close()
        site.decode.wait_until(lambda: site.decode.vllm_metric("num_requests_waiting") == 0)
    wait_for_free_blocks(site.prefill, site.decode)
    check(site, site.decode, prompt(200))


def test_a_transfer_outlives_a_rail(site):
    initiator = site.decode if site.pulls else site.prefill
    with during_a_transfer(site) as request:
        site.rails.cut(2)
    try:
        assert tokens(request) == alone(site, LONG)
        assert initiator.plait_metric("rail_failures_total", rail="eth2") > 0
        check(site, site.decode, prompt(200))
    finally:
        site.rails.mend(2)
    assert initiator.plait_metric("failed_transfers_total") == 0


def test_decode_outlives_prefill_and_serves_with_its_successor(site):
    with during_a_transfer(site) as request:
        site.prefill.kill()
    site.prefill.start()
    if site.pulls:
        assert "error" in answer(request)
        wait_for_free_blocks(site.decode)
    else:
        # vLLM has no way to fail a request whose push never ends.
        request.close()
    assert tokens(site.decode.ask(prompt(200))) == alone(site, prompt(200))
    site.prefill.ready()
    check(site, site.decode, prompt(200))
    check(site, site.neighbour, prompt(200))
