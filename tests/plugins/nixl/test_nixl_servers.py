"""The calls that vLLM and SGLang make, in their order, through real NIXL."""

import random

import pytest

np = pytest.importorskip("numpy")

LAYERS, BLOCKS, BLOCK = 4, 96, 4096


def caches(node, memory, seed):
    """The layers' buffers, and their contents by layer and block."""
    data = np.random.default_rng(seed).integers(0, 256, (LAYERS, BLOCKS, BLOCK), np.uint8)
    return [node.allocate(layer.tobytes(), memory) for layer in data], data


def assert_holds(node, layers, expected):
    actual = np.frombuffer(b"".join(map(node.contents, layers)), np.uint8).reshape(expected.shape)
    assert np.argwhere((actual != expected).any(axis=2)).tolist() == []


def pull_as_vllm(prefill, decode, memory):
    (theirs, source), (ours, expected) = caches(prefill, memory, 1), caches(decode, memory, 2)
    kind, registered = ours[0].kind, {}
    for node, layers in ((prefill, theirs), (decode, ours)):
        registered[node] = node.get_reg_descs([(*layer.whole, "") for layer in layers], kind)
        node.register_memory(registered[node], backends=["PLAIT"])

    def prepare(name, descriptors):
        return decode.prep_xfer_dlist(name, decode.get_xfer_descs(descriptors, kind))

    def pull(local, mine, remote, others, request):
        mine, others = (np.add.outer(np.arange(LAYERS) * BLOCKS, i).ravel() for i in (mine, others))
        handle = decode.make_prepped_xfer("READ", local, mine, remote, others, notif_msg=request)
        decode.transfer(handle)
        return handle

    def blocks(layers, start=0, length=BLOCK):
        return [each.at(i * BLOCK + start, length) for each in layers for i in range(BLOCKS)]

    local = prepare("NIXL_INIT_AGENT", blocks(ours))
    name = decode.add_remote_agent(prefill.get_agent_metadata())
    remote = prepare(name, blocks(theirs))
    mine, others = (random.Random(seed).sample(range(64), 40) for seed in (3, 4))
    handles = [pull(local, mine, remote, others, b"shuffled:1")]
    expected[:, mine] = source[:, others]
    handles.append(pull(local, range(64, 80), remote, range(5, 21), b"consecutive:1"))
    expected[:, 64:80] = source[:, 5:21]
    # With twice the tensor parallelism, a decode rank takes half of each block.
    half = BLOCK // 2
    halves = (
        prepare("NIXL_INIT_AGENT", blocks(ours, 0, half)),
        prepare(name, blocks(theirs, half, half)),
    )
    handles.append(pull(halves[0], range(80, 96), halves[1], range(30, 46), b"heads:2"))
    expected[:, 80:96, :half] = source[:, 30:46, half:]
    # A request that hit the prefix cache in full moves nothing.
    decode.send_notif(name, notif_msg=b"cached:1")

    for handle, block_count in zip(handles, (40, 16, 8), strict=True):
        decode.finish(handle)
        total_bytes, duration_us = decode.telemetry(handle)
        assert total_bytes == block_count * LAYERS * BLOCK and duration_us > 0
        decode.release_xfer_handle(handle)
    assert_holds(decode, ours, expected)
    assert_holds(prefill, theirs, source)
    notifications = sorted(prefill.await_notifications(decode, 4))
    assert notifications == [b"cached:1", b"consecutive:1", b"heads:2", b"shuffled:1"]

    for prepared in (local, remote, *halves):
        decode.release_dlist_handle(prepared)
    decode.remove_remote_agent(name)
    for node, descriptors in registered.items():
        node.deregister_memory(descriptors)


def push_as_sglang(prefill, decode, memory):
    (ours, source), (theirs, expected) = caches(prefill, memory, 5), caches(decode, memory, 6)
    kind = ours[0].kind
    for node, layers in ((prefill, ours), (decode, theirs)):
        assert "PLAIT" in node.get_plugin_list()
        node.create_backend("PLAIT", {"channels": "2"})
        assert node.register_memory([(*layer.whole, "") for layer in layers], kind)
    token, slot = prefill.offer(b"first token"), decode.offer(bytes(11))
    prefill.meet(decode)
    assert prefill.check_remote_metadata(decode.name)

    def push(mine, others, start, length, notification):
        lists = (
            np.array(
                [each.at(i * BLOCK + start, length) for each in layers for i in pages], np.uint64
            )
            for layers, pages in ((ours, mine), (theirs, others))
        )
        expected[:, others, start : start + length] = source[:, mine, start : start + length]
        return prefill.prepare("WRITE", next(lists), decode, next(lists), notification, [kind] * 2)

    shuffled = random.Random(7).sample(range(48), 32)
    handles = [
        push(range(32), shuffled, 0, BLOCK, b"7_kv_0_0"),
        push(range(32, 64), range(64, 96), 512, 256, b"7_kv_1_1"),
        prefill.prepare("WRITE", [token.whole], decode, [slot.whole], b"7_aux"),
    ]
    for handle in handles:
        assert prefill.transfer(handle) in ("PROC", "DONE")
    # Decode trusts the notifications alone, and prefill has not polled.
    assert sorted(decode.await_notifications(prefill, 3)) == [b"7_aux", b"7_kv_0_0", b"7_kv_1_1"]
    assert_holds(decode, theirs, expected)
    assert decode.contents(slot) == b"first token"
    for handle in handles:
        prefill.finish(handle)


@pytest.fixture(params=["host", "driver", pytest.param("torch", marks=pytest.mark.gpu)])
def memory(request):
    """The kind of memory, and the environment that it needs."""
    simulated = request.param == "driver"
    return request.param, request.getfixturevalue("simulated_gpu") if simulated else {}


def run_to_a_clean_exit(calls, start, memory, **config):
    nodes = [start(name, memory[1], **config) for name in ("prefill", "decode")]
    calls(*nodes, memory[0])
    for node in nodes:
        node.exit()
        assert "plait error" not in node.log


def test_vllm_pulls_its_blocks(start, memory):
    run_to_a_clean_exit(pull_as_vllm, start, memory, capture_telemetry=True)


def test_sglang_pushes_its_pages(start, memory):
    run_to_a_clean_exit(push_as_sglang, start, memory, backends=[], sync_mode="STRICT")
