"""The strict plugin between two processes, on rails that get cut, and on a real GPU."""

import json
import os
import subprocess
import time

import pytest

TCPX = {
    "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
    "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "1",
}


def plugin_flags(build_dir, variant):
    plugin = build_dir / f"tests/ncclnet/libnccl-net-strict-{variant}.so"
    return ["--backend", "nccl-net", "--plugin", plugin]


def start_bench(rails, plait_bin, plugin, env, *flags):
    options = {"env": env, "stdout": subprocess.PIPE}
    server = rails.start("b", [plait_bin, "serve", "--open", "--quiet", *plugin], **options)
    assert server.stdout.readline().startswith("listening")
    bench = [plait_bin, "bench", rails.address("b"), "--json", *plugin, *flags]
    return rails.start("a", bench, stderr=subprocess.PIPE, **options)


def report_of(bench):
    output, errors = bench.communicate(timeout=90)
    assert bench.returncode == 0, errors
    report = json.loads(output)
    assert report["verified"] is True
    assert report["backend"] == "nccl-net"
    return report, errors


@pytest.mark.parametrize("op", ["write", "read"])
def test_a_transfer_over_a_plugin_outlives_a_cut_rail(rails, plait_bin, build_dir, op):
    rails.up("1500mbit", "1500mbit")
    env = {**os.environ, "STRICT_DEVICES": "eth1,eth2"}
    flags = ["--op", op, "--size", "12M", "--seconds", "0.5"]
    bench = start_bench(rails, plait_bin, plugin_flags(build_dir, "v8"), env, *flags)
    deadline = time.monotonic() + 60
    while rails.counted_bytes("a", 2, "tx" if op == "write" else "rx") < 1 << 20:
        assert time.monotonic() < deadline and bench.poll() is None, "rail 2 was not used"
    rails.cut(2)
    _, errors = report_of(bench)
    assert "rail eth2" in errors and "is down" in errors


def start_on_a_gpu_machine(rails, plait_bin, build_dir, simulated_gpu_env, tmp_path):
    """eth1 is far from the GPU, and eth2 and eth3 are beside it."""
    places = {
        "0000:a0:00.0": "pci0000:90/0000:90:01.0/0000:91:00.0/0000:92:00.0",  # the simulated GPU
        "0000:a4:00.0": "pci0000:90/0000:90:01.0/0000:91:00.0/0000:92:01.0",
        "0000:a5:00.0": "pci0000:90/0000:90:01.0/0000:91:00.0/0000:92:02.0",
        "0000:04:00.0": "pci0000:00/0000:00:01.0",
    }
    for bus_id, parent in places.items():
        device = tmp_path / "devices" / parent / bus_id
        device.mkdir(parents=True)
        (device / "numa_node").write_text("0\n")
        (tmp_path / "bus/pci/devices").mkdir(parents=True, exist_ok=True)
        (tmp_path / "bus/pci/devices" / bus_id).symlink_to(device)
    for nic, bus_id in (
        ("eth1", "0000:04:00.0"),
        ("eth2", "0000:a4:00.0"),
        ("eth3", "0000:a5:00.0"),
    ):
        (tmp_path / "class/net" / nic).mkdir(parents=True)
        (tmp_path / "class/net" / nic / "device").symlink_to(tmp_path / "bus/pci/devices" / bus_id)
    env = {**simulated_gpu_env, **TCPX, "STRICT_DEVICES": "eth1,eth2,eth3", "PLAIT_SYSFS": tmp_path}
    flags = ["--mem", "cuda", "--size", "8M", "--piece", "4K", "--seconds", "0.1", "--channels", 2]
    return start_bench(rails, plait_bin, plugin_flags(build_dir, "tcpx"), env, *flags)


@pytest.mark.parametrize("down_at", ["a", "b"])
def test_tcpx_takes_only_the_nics_nearest_to_the_gpu_that_work(
    rails, plait_bin, build_dir, simulated_gpu_env, tmp_path, down_at
):
    rails.make("google", 0, 0, 0).configure(down_at, "ip link set eth2 down")
    report_of(start_on_a_gpu_machine(rails, plait_bin, build_dir, simulated_gpu_env, tmp_path))
    far, *near = (rails.counted_bytes("a", rail, "tx") for rail in (1, 2, 3))
    assert far < 1 << 20
    assert sum(near) > 8 << 20


@pytest.mark.gpu
def test_the_plugin_tests_pass_on_the_real_gpu(cmocka_programs):
    env = {**os.environ, "TEST_GPU": "real", "TEST_PATIENCE_S": "6"}
    subprocess.run([cmocka_programs / "ncclnet_gpu"], check=True, timeout=38, env=env)


@pytest.mark.parametrize("mode", ["kernel", "copies"])
def test_the_unpack_benchmark_places_every_byte(build_dir, simulated_gpu_env, mode):
    command = [build_dir / "tests/bin/ncclnet_unpack_rate", mode, "3", "0"]
    assert float(subprocess.check_output(command, env=simulated_gpu_env, timeout=90)) > 0
