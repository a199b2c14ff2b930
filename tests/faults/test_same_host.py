"""Processes on one host: which memory they share, what they fall back to, and what a peer that
dies or stalls can keep. The GPUs are the simulated ones."""

import os
import re
import resource
import shutil
import subprocess
from collections import namedtuple

import pytest
from puppet import KIB, MIB, SHARED_PATHS, Agent, Buffer, Lane, wait_until

SHARED_HOST, SHARED_GPU, MAPPED = SHARED_PATHS.values()
SHARED = SHARED_HOST | SHARED_GPU | MAPPED
SEGMENT = 32 * MIB
SIZE = 3 * MIB + 5
PIECE = 24 * KIB + 8
GPU_PATHS = {"auto": SHARED_GPU, "direct": MAPPED}

GpuMemory = namedtuple("GpuMemory", "own imported allocations")

# Without them, their absence is every GPU transfer's slow reason.
pytestmark = pytest.mark.usefixtures("kernels")
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root and unshare"
)


@pytest.fixture(params=GPU_PATHS)
def mode(request):
    return request.param


def start(stage, name, *prefix, same_host="auto", **settings):
    """`prefix` is a command that the process runs under."""
    process = stage.process(lambda argv: [*prefix, *argv])
    return Agent(process, name, bind="127.0.0.1:0", same_host=same_host, **settings).watch()


def gpu_memory(agent):
    return GpuMemory(*agent.call("gpu_memory"))


def rings(agent):
    return (agent.process.proc / "maps").read_text().count("plait-ring")


def sent_over_tcp(agent):
    """By every process in its network namespace, which should be the test's own."""
    lines = (agent.process.proc / "net/dev").read_text()
    return int(re.search(r"lo:\s*(\d+)", lines)[1])


def finish(lane):
    """Which shared memory the transfer took, and its slow reason."""
    assert lane.transfer.wait() == "ok", lane.transfer.error
    bits, reason = lane.transfer.path()
    lane.finish()
    return bits & SHARED, reason


def move(lane, op, size=None, piece=PIECE):
    lane.prepare(op, size).post(piece)
    return finish(lane)


def source_and_destination(a, b, op):
    return (a, b) if op == "write" else (b, a)


@pytest.mark.parametrize("memories", [("host", "host"), ("host", "gpu"), ("gpu", "host")])
def test_host_memory_and_mixed_pairs_go_through_shared_host_memory(stage, memories):
    a, b = start(stage, "a"), start(stage, "b")
    local, remote = Buffer(a, SIZE, memories[0]), Buffer(b, SIZE, memories[1])
    lane = Lane(a.connect(b), local, remote)
    for op in ("write", "read"):
        for piece in (None, PIECE, 100):
            assert move(lane, op, piece=piece) == (SHARED_HOST, "")


@pytest.mark.parametrize("visible", ["0", "1,0"], ids=["one GPU", "two GPUs"])
def test_gpu_memory_stays_on_the_gpus_in_whatever_order_they_are_listed(stage, mode, visible):
    a = start(stage, "a", same_host=mode)
    b = start(stage, "b", "env", f"SIMGPU_VISIBLE={visible}", same_host=mode)
    lane = Lane.between(a, b, SIZE, "gpu")
    allocations = gpu_memory(a).allocations, gpu_memory(b).allocations
    for op in ("write", "read"):
        assert move(lane, op) == (GPU_PATHS[mode], "")
    assert (gpu_memory(a).allocations, gpu_memory(b).allocations) == allocations


def test_large_pieces_stay_on_the_gpu_only_if_there_are_enough_to_wait_for_it(stage, mode, op):
    a, b = (start(stage, name, same_host=mode, shared_staging="32MiB") for name in "ab")
    lane = Lane.between(a, b, 2 * SEGMENT + 3, "gpu")
    assert move(lane, op, piece=None) == (GPU_PATHS[mode], "")
    assert move(lane, op, size=SIZE, piece=None) == (SHARED_HOST, "")


def test_an_agent_shares_with_itself(stage, op):
    a = start(stage, "a")
    for memory, path in (("host", SHARED_HOST), ("gpu", SHARED_GPU)):
        assert move(Lane.between(a, a, SIZE, memory), op) == (path, "")


@pytest.mark.parametrize("same_host", ["auto", "off"])
def test_the_interface_counts_the_payload_only_with_sharing_off(stage, rails, same_host):
    rails.up(0)
    a, b = (stage.on(rails, "a", name, same_host=same_host) for name in "ab")
    for memory in ("host", "gpu"):
        lane = Lane.between(a, b, SIZE, memory)
        before = sent_over_tcp(a)
        assert move(lane, "write")[1] == ""
        counted = sent_over_tcp(a) - before
        assert counted > SIZE if same_host == "off" else counted < SIZE // 20


def test_another_network_namespace_is_reached_over_its_rails(stage, rails, op):
    rails.up(0)
    a, b = (stage.on(rails, host, same_host="auto") for host in "ab")
    path, reason = move(Lane.between(a, b, SIZE), op)
    assert not path
    assert "another network namespace" in reason
    assert rails.counted_bytes("a", 1, "tx" if op == "write" else "rx") > SIZE


def test_a_peer_that_shares_nothing_is_named_as_the_cause(stage):
    a, b = start(stage, "a"), start(stage, "b", same_host="off")
    path, reason = move(Lane.between(a, b, SIZE, "gpu"), "write")
    assert not path
    assert "same_host=off" in reason
    assert move(Lane.between(b, a, SIZE, "gpu"), "write") == (0, "")


@needs_root
def test_separate_pid_and_ipc_namespaces_and_a_full_dev_shm_are_no_obstacle(stage, mode):
    isolate = ["unshare", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]
    isolate += ['mount -t tmpfs -o size=4k,ro none /dev/shm; exec "$0"']
    a, b = start(stage, "a", same_host=mode), start(stage, "b", *isolate, same_host=mode)
    on_host, on_gpu = Lane.between(a, b, SIZE), Lane.between(a, b, SIZE, "gpu")
    for op in ("write", "read"):
        assert move(on_host, op) == (SHARED_HOST, "")
        # The simulated driver's IPC handles need /proc, so the segments carry what they cannot.
        path, reason = move(on_gpu, op)
        assert path & SHARED_GPU
        assert ("copied twice" in reason) == (mode == "direct")


@needs_root
def test_different_users_share_only_memory_that_is_never_used_again(stage, mode, op):
    a, b = start(stage, "a", same_host=mode), start(stage, "b", same_host=mode)
    b.call("become_user", 4321)
    path, reason = move(Lane.between(a, b, SIZE, "gpu"), op)
    assert path == SHARED_HOST
    assert "different users" in reason
    assert gpu_memory(a).imported == gpu_memory(b).imported == 0


@needs_root
@pytest.mark.parametrize("sandboxed", ["a", "b"])
def test_a_user_that_only_one_end_recognises_counts_as_another(stage, mode, sandboxed):
    prefixes = {"a": [], "b": [], sandboxed: ["unshare", "--user"]}
    a, b = (start(stage, name, *prefixes[name], same_host=mode) for name in "ab")
    lane = Lane.between(a, b, SIZE, "gpu")
    for op in ("write", "read"):
        path, reason = move(lane, op)
        assert path == SHARED_HOST
        assert "different users" in reason


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (["SIMGPU_VISIBLE=0"], ["SIMGPU_VISIBLE=1"], "cannot see the source's GPU"),
        (
            ["SIMGPU_NO_PEER_ACCESS=1"],
            ["SIMGPU_NO_PEER_ACCESS=1", "SIMGPU_VISIBLE=1,0"],
            "no peer access",
        ),
    ],
    ids=["hidden", "no peer access"],
)
def test_gpus_that_cannot_reach_each_other_go_through_the_host(stage, mode, ours, theirs, cause):
    a = start(stage, "a", "env", *ours, same_host=mode)
    b = start(stage, "b", "env", *theirs, same_host=mode)
    lane = Lane.between(a, b, SIZE, "gpu")
    for op in ("write", "read", "write", "read"):
        path, reason = move(lane, op)
        assert path & SHARED_HOST
        assert cause in reason


@pytest.mark.parametrize(
    ("iommu", "no_nvlink", "visible", "safe"),
    [
        ("DMA-FQ", 1, "1,0", False),
        ("identity", 1, "1,0", True),
        ("DMA", 0, "1,0", True),
        ("DMA", 1, "0,1", True),
    ],
    ids=["PCIe", "passed through", "NVLink", "one GPU"],
)
def test_no_gpu_reads_another_over_pcie_through_an_iommu(
    stage, tmp_path, mode, iommu, no_nvlink, visible, safe
):
    (tmp_path / "bus/pci/devices").mkdir(parents=True)
    for bus_id in ("0000:a0:00.0", "0000:a1:00.0"):
        device = tmp_path / "devices/pci0000:a0" / bus_id
        (device / "iommu_group").mkdir(parents=True)
        (device / "iommu_group/type").write_text(f"{iommu}\n")
        (tmp_path / "bus/pci/devices" / bus_id).symlink_to(device)
    env = "env", f"PLAIT_SYSFS={tmp_path}", f"SIMGPU_NO_NVLINK={no_nvlink}"
    a = start(stage, "a", *env, same_host=mode)
    b = start(stage, "b", *env, f"SIMGPU_VISIBLE={visible}", same_host=mode)
    lane = Lane.between(a, b, SIZE, "gpu")
    for op in ("write", "read"):
        path, reason = move(lane, op)
        assert path & (GPU_PATHS[mode] if safe else SHARED_HOST)
        assert ("IOMMU" in reason) != safe
    assert bool(gpu_memory(a).imported + gpu_memory(b).imported) == safe


def test_a_gpu_with_nothing_to_share_says_so(stage, op):
    a, b = (start(stage, name, shared_staging=0) for name in "ab")
    path, reason = move(Lane.between(a, b, SIZE, "gpu"), op)
    assert path == SHARED_HOST
    assert "shared_staging" in reason


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ({}, {"shared_staging": 0}, "shared_staging"),
        ({"log": "info"}, {"same_host": "off"}, "=off"),
    ],
)
def test_a_link_logs_each_reason_once(stage, ours, theirs, cause):
    a, b = start(stage, "a", **ours), start(stage, "b", **theirs)
    lane = Lane.between(a, b, SIZE, "gpu")
    for _ in range(3):
        move(lane, "read")
    wait_until(lambda: cause in a.process.log(), "it is logged")
    assert a.process.log().count('a transfer with peer "b" was slow') == 1


def test_memory_is_mapped_only_if_both_ends_ask(stage, op):
    a, b = start(stage, "a", same_host="direct"), start(stage, "b")
    path, reason = move(Lane.between(a, b, SIZE, "gpu"), op)
    assert path == SHARED_GPU
    assert "at the peer too" in reason
    assert move(Lane.between(b, a, SIZE, "gpu"), op) == (SHARED_GPU, "")


@pytest.mark.parametrize("limited", ["a", "b"])
def test_a_process_that_cannot_make_shared_memory_uses_tcp(stage, limited):
    agents = {name: start(stage, name) for name in "ab"}
    resource.prlimit(agents[limited].process.child.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    lane = Lane.between(*agents.values(), SIZE)
    for op in ("write", "read"):
        path, reason = move(lane, op)
        assert not path
        assert "cannot make or map shared memory" in reason
    assert [rail.failures for rail in lane.peer.rails()] == [0]


def test_a_path_that_fails_in_mid_transfer_hands_over_to_tcp(stage, op):
    a, b = (start(stage, name, channels=1) for name in "ab")
    lane = Lane.between(a, b, SEGMENT + SIZE, "gpu")
    move(Lane.between(a, b, SIZE), op)
    assert move(lane, op, size=SIZE) == (SHARED_GPU, "")
    # The first chunk fills the segment that is mapped. For the next, the destination has room to
    # receive only one of its two descriptors, and later for a connection.
    process = source_and_destination(a, b, op)[1].process
    taken = set(map(int, os.listdir(process.proc / "fd")))
    free = [fd for fd in range(max(taken) + 3) if fd not in taken]
    resource.prlimit(process.child.pid, resource.RLIMIT_NOFILE, (free[1], free[1]))
    lane.prepare(op).post(PIECE)
    _, reason = finish(lane)
    assert "went over TCP" in reason


def test_a_segment_that_could_not_be_mapped_is_tried_again(stage, op):
    a, b = (start(stage, name, channels=1, shared_staging="32MiB") for name in "ab")
    lane = Lane.between(a, b, SIZE, "gpu")
    move(Lane.between(a, b, SIZE), op)
    # The destination has room for the segment's two descriptors, but not for the driver's own.
    process = source_and_destination(a, b, op)[1].process
    taken = set(map(int, os.listdir(process.proc / "fd")))
    free = [fd for fd in range(max(taken) + 4) if fd not in taken]
    limits = resource.prlimit(process.child.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.child.pid, resource.RLIMIT_NOFILE, (free[2], limits[1]))
    assert "would not map" in move(lane, op)[1]
    resource.prlimit(process.child.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: move(lane, op) == (SHARED_GPU, ""), "the segment is mapped")


def test_nothing_of_a_killed_peer_is_left(stage, mode, op):
    a = start(stage, "a", same_host=mode)
    local = Buffer(a, SIZE, "gpu")
    descriptors = a.process.levels().descriptors
    b = start(stage, "b", same_host=mode)
    remote = Buffer(b, SIZE, "gpu")
    outward, inward = Lane(a.connect(b), local, remote), Lane(b.connect(a), remote, local)
    for lane in (outward, inward):
        assert move(lane, op) == (GPU_PATHS[mode], "")
    assert gpu_memory(a).imported
    assert rings(a)
    b.call("hold_gpu", 1)
    transfer = outward.prepare(op, notify=False).post(PIECE)
    b.process.kill()
    assert transfer.wait() in ("unreachable", "unconfirmed")
    wait_until(lambda: not gpu_memory(a).imported and not rings(a), "its memory is unmapped")
    # The end of a lease is closed when its segment is next wanted.
    wait_until(lambda: a.process.levels().descriptors <= descriptors + 1, "descriptors close")


def test_a_closed_region_is_unmapped_by_its_readers(stage):
    a, b = (start(stage, name, same_host="direct") for name in "ab")
    lane = Lane.between(a, b, SIZE, "gpu")
    assert move(lane, "read") == (MAPPED, "")
    assert gpu_memory(a).imported == SIZE
    lane.remote.deregister()
    wait_until(lambda: not gpu_memory(a).imported, "the reader has unmapped it")


def test_a_region_closed_while_a_peer_copies_it_fails_the_read(stage):
    a, b = (start(stage, name, same_host="direct") for name in "ab")
    lane = Lane.between(a, b, SIZE, "gpu")
    lane.prepare("read", notify=False)
    a.call("hold_gpu", 1)
    transfer = lane.post(PIECE)
    wait_until(lambda: gpu_memory(a).imported, "the reader is about to copy")
    lane.remote.deregister()
    lane.remote.fill()
    a.call("hold_gpu", 0)
    assert transfer.wait() == "stale"


def test_a_write_whose_source_was_given_up_is_never_announced(stage):
    a, b = (start(stage, name, same_host="direct") for name in "ab")
    later = Buffer(a, SIZE, "gpu"), Buffer(b, SIZE, "gpu")
    lane = Lane.between(a, b, SIZE, "gpu").prepare("write")
    b.call("hold_gpu", 1)
    transfer = lane.post(PIECE)
    wait_until(lambda: gpu_memory(b).imported, "the target is about to copy")
    b.process.suspend()
    transfer.cancel()
    assert transfer.wait() == "unconfirmed"
    lane.local.fill()
    b.process.resume()
    b.call("hold_gpu", 0)
    given_up = lane.message
    move(Lane(lane.peer, *later), "write")
    assert given_up not in b.received()


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_a_transfer_to_a_suspended_peer_can_be_cancelled(stage, mode, op, memory):
    a, b = (start(stage, name, same_host=mode, shared_staging="32MiB") for name in "ab")
    lane = Lane.between(a, b, SEGMENT + SIZE, memory)
    move(lane, op, size=SIZE)
    lane.prepare(op, notify=False)
    b.process.suspend()
    transfer = lane.post(PIECE)
    transfer.cancel()
    assert transfer.wait() in ("cancelled", "unconfirmed")
    lane.local.deregister()


def test_a_suspended_reader_keeps_its_segment_to_itself_and_holds_up_nobody(stage):
    source = start(stage, "source", shared_staging="32MiB")
    stalled, other = start(stage, "stalled"), start(stage, "other")
    first, second = (Lane.between(source, peer, SIZE, "gpu") for peer in (stalled, other))
    first.prepare("write")
    stalled.call("hold_gpu", 1)
    first.post(PIECE)
    wait_until(lambda: gpu_memory(stalled).imported, "the first peer has the segment")
    stalled.process.suspend()

    path, reason = move(second, "write")
    assert path == SHARED_HOST
    assert "other peers hold all" in reason
    assert not gpu_memory(other).imported

    stalled.process.resume()
    stalled.call("hold_gpu", 0)
    assert finish(first) == (SHARED_GPU, "")
    wait_until(lambda: move(second, "write")[0] == SHARED_GPU, "the idle peer gives it up")
    assert not gpu_memory(stalled).imported


def test_a_segment_is_cleared_before_the_next_peer_maps_it(stage):
    source = start(stage, "source", shared_staging="32MiB")
    first, second = start(stage, "first"), start(stage, "second")
    assert move(Lane.between(source, first, SIZE, "gpu"), "write") == (SHARED_GPU, "")
    first.process.kill()
    lane = Lane.between(source, second, MIB, "gpu")
    wait_until(lambda: move(lane, "write")[0] == SHARED_GPU, "the dead peer's segment is free")
    (segment,) = (
        fd
        for fd in (second.process.proc / "fd").iterdir()
        if "simgpu" in os.readlink(fd) and fd.stat().st_ino in mapped_read_only(second)
    )
    with segment.open("rb") as seen:
        assert any(seen.read(MIB))
        assert not seen.read().strip(b"\0")


def mapped_read_only(agent):
    maps = (agent.process.proc / "maps").read_text()
    return set(map(int, re.findall(r" r--s \S+ \S+ (\d+) ", maps)))


def test_many_peers_take_turns_with_the_same_gpu_memory(stage):
    source = start(stage, "source", shared_staging="128MiB")
    remote = Buffer(source, MIB, "gpu")
    before = gpu_memory(source)
    readers = stage.process()
    for number in range(10):
        agent = Agent(readers, f"reader-{number}", bind="127.0.0.1:0", same_host="auto")
        lane = Lane(agent.connect(source), Buffer(agent, MIB, "gpu"), remote)
        wait_until(lambda lane=lane: move(lane, "read")[0] == SHARED_GPU, "it has a segment")
        assert gpu_memory(agent).imported <= 128 * MIB
    assert gpu_memory(source) == before


def test_a_forked_child_keeps_no_shared_memory_and_no_lease(stage):
    source, reader = start(stage, "source", shared_staging="32MiB"), start(stage, "reader")
    assert move(Lane.between(source, reader, MIB, "gpu"), "write") == (SHARED_GPU, "")
    child = reader.call("fork")
    with open(f"/proc/{child}/maps") as maps:
        assert "plait-ring" not in maps.read()
    reader.process.kill()
    lane = Lane.between(source, start(stage, "next"), MIB, "gpu")
    wait_until(lambda: move(lane, "write")[0] == SHARED_GPU, "the segment is free again")


def test_doctor_names_what_keeps_it_from_a_peers_gpu(stage, plait_bin, simulated_gpu_env):
    process = stage.process(lambda argv: ["env", "SIMGPU_VISIBLE=1", *argv])
    peer = Agent(process, "peer", "127.0.0.1:0", same_host="auto")
    Buffer(peer, MIB, "gpu")
    argv = [plait_bin, "doctor", f"127.0.0.1:{peer.port}"]
    env = {**simulated_gpu_env, "SIMGPU_VISIBLE": "0", "PLAIT_BIND": "127.0.0.1:0"}
    report = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60).stdout
    assert "cannot see the source's GPU" in " ".join(report.split())
