"""The calls that vLLM and SGLang 1.0.1 make, in their order, through real NIXL."""

import random
import subprocess
import sys

import pytest

pytest.importorskip("numpy")

import numpy as np
from manual import samples
from nixl_remote import NixlError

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


def register_as_sglang(node, layers):
    assert "PLAIT" in node.get_plugin_list()
    node.create_backend("PLAIT", {"channels": "2"})
    assert node.register_memory([(*layer.whole, "") for layer in layers], layers[0].kind)


def prepare_runs(node, side, layers, offset, length, stride):
    """One strided run a layer. `side` is the peer's name, or empty for the node's own memory."""
    runs = [(*each.at(offset, length), stride, each.size // stride) for each in layers]
    return node.prep_xfer_dlist(side, np.array(runs, np.uint64), layers[0].kind)


def in_every_layer(indices, count):
    return np.add.outer(np.arange(LAYERS) * count, indices).ravel().astype(np.int32)


def post_prepared(node, local, mine, remote, others):
    handle = node.make_prepped_xfer("WRITE", local, mine, remote, others)
    assert node.transfer(handle) in ("PROC", "DONE")
    return handle


def push_as_sglang(prefill, decode, memory):
    (ours, source), (theirs, expected) = caches(prefill, memory, 5), caches(decode, memory, 6)
    register_as_sglang(prefill, ours)
    register_as_sglang(decode, theirs)
    token, slot = prefill.offer(b"first token"), decode.offer(bytes(11))
    # Decode never loads prefill's metadata.
    prefill.meet(decode)
    assert prefill.check_remote_metadata(decode.name)

    # With equal tensor parallelism, whole pages.
    pages = (
        prepare_runs(prefill, "", ours, 0, BLOCK, BLOCK),
        prepare_runs(prefill, decode.name, theirs, 0, BLOCK, BLOCK),
    )
    mine, others = (random.Random(seed).sample(range(48), 32) for seed in (7, 8))
    chosen = [in_every_layer(side, BLOCKS) for side in (mine, others)]
    handles = [post_prepared(prefill, pages[0], chosen[0], pages[1], chosen[1])]
    expected[:, others] = source[:, mine]

    # Otherwise some heads of each token: dense on one side, and strided on the other.
    heads, count = 256, BLOCKS * BLOCK // 512
    slices = (
        prepare_runs(prefill, "", ours, 0, heads, heads),
        prepare_runs(prefill, decode.name, theirs, heads, heads, 2 * heads),
    )
    tokens = np.arange(count // 2, count * 3 // 4)
    chosen = in_every_layer(2 * tokens, 2 * count), in_every_layer(tokens, count)
    handles.append(post_prepared(prefill, slices[0], chosen[0], slices[1], chosen[1]))
    by_token = [side.reshape(LAYERS, count, 2, heads) for side in (expected, source)]
    by_token[0][:, tokens, 1] = by_token[1][:, tokens, 0]

    # Recurrent state and the first token go by lists that were not prepared.
    lists = (
        np.array([each.at(90 * BLOCK, 512) for each in side], np.uint64) for side in (ours, theirs)
    )
    kinds = [ours[0].kind] * 2
    expected[:, 90, :512] = source[:, 90, :512]
    for handle in (
        prefill.prepare("WRITE", next(lists), decode, next(lists), kinds=kinds),
        prefill.prepare("WRITE", [token.whole], decode, [slot.whole]),
    ):
        assert prefill.transfer(handle) in ("PROC", "DONE")
        handles.append(handle)

    # Prefill polls and then tells decode over ZeroMQ, so DONE must mean that the bytes are there.
    for handle in handles:
        prefill.finish(handle)
    assert_holds(decode, theirs, expected)
    assert decode.contents(slot) == b"first token"
    assert decode.get_new_notifs() == {}

    prefill.remove_remote_agent(decode.name)
    registered = prefill.get_reg_descs([(*layer.whole, "") for layer in ours], ours[0].kind)
    prefill.deregister_memory(registered)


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


def test_sglang_reloads_a_decode_that_died_and_serves_the_others(start):
    prefill, dies, lives = (
        start(name, backends=[], sync_mode="STRICT") for name in ("prefill", "dies", "lives")
    )
    layers = {}
    for seed, node in enumerate((dies, lives, prefill)):
        layers[node], source = caches(node, "host", seed)
        register_as_sglang(node, layers[node])
    metadata = {node: node.get_agent_metadata() for node in (dies, lives)}
    local = prepare_runs(prefill, "", layers[prefill], 0, BLOCK, BLOCK)
    everything = in_every_layer(range(BLOCKS), BLOCKS)

    def load(decode):
        prefill.add_remote_agent(metadata[decode])
        return prepare_runs(prefill, decode.name, layers[decode], 0, BLOCK, BLOCK)

    def push(remote):
        prefill.finish(post_prepared(prefill, local, everything, remote, everything))

    remote = load(dies)
    push(remote)
    dies.process.kill()
    dies.process.wait()
    with pytest.raises(NixlError, match="REMOTE_DISCONNECT"):
        push(remote)
    # NIXL may drop the peer now, and SGLang then loads the metadata that it has kept.
    if prefill.check_remote_metadata(dies.name):
        prefill.remove_remote_agent(dies.name)
    remote = load(dies)
    with pytest.raises(NixlError, match="REMOTE_DISCONNECT"):
        push(remote)
    push(load(lives))
    assert_holds(lives, layers[lives], source)


def test_the_manuals_patch_changes_the_agent_that_dynamo_makes(nixl_env, tmp_path):
    """Its module imports NIXL's under this name, and gives an agent nothing but a name."""
    (tmp_path / "dynamo").mkdir()
    (tmp_path / "dynamo/nixl_connect.py").write_text("import nixl._api as nixl_api")
    [patch] = [text for text in samples("python", "integrations.md") if "dynamo" in text]
    code = patch + "assert list(nixl_api.nixl_agent('a').backends) == ['PLAIT']"
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=nixl_env, check=True, timeout=120
    )
