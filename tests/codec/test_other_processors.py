"""The codec's properties on an emulated Arm CPU, and on a real GPU."""

import shutil
import subprocess

import pytest

CPU_CODEC = ["avx2.c", "avx512.c", "chunk.c", "neon.c", "scalar.c", "tile.c"]


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=120)


def build(source_dir, program, *command):
    sources = [source_dir / "src/codec" / name for name in CPU_CODEC]
    includes = [f"-I{source_dir}/src", f"-I{source_dir}/tests"]
    output_of(
        *command, "-O2", *includes, *sources, source_dir / "tests/codec/properties.c", "-o", program
    )
    return program


def test_neon_agrees_with_plain_c(source_dir, tmp_path):
    compiler, emulator = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not shutil.which(compiler) or not shutil.which(emulator):
        pytest.skip(f"needs {compiler} and {emulator}: run tools/setup test")
    program = build(source_dir, tmp_path / "arm", compiler, "-static", "-DWITHOUT_KERNELS")
    assert output_of(emulator, program).split() == ["neon", "scalar"]


def test_arm_finds_the_same_digests_and_changes(source_dir, tmp_path):
    compiler, emulator = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not shutil.which(compiler) or not shutil.which(emulator):
        pytest.skip(f"needs {compiler} and {emulator}: run tools/setup test")
    sources = [source_dir / "src/codec/delta/slab.c", source_dir / "tests/codec/slabs.c"]
    includes = [f"-I{source_dir}/{folder}" for folder in ("include", "src", "tests")]
    output_of(compiler, "-static", "-O2", *includes, *sources, "-o", tmp_path / "arm")
    assert output_of(emulator, tmp_path / "arm") == "the vector code agrees\n"


@pytest.fixture(scope="module")
def on_a_gpu(source_dir, tmp_path_factory):
    directory = tmp_path_factory.mktemp("codec")
    kernels = shutil.copy(source_dir / "tests/codec/kernel_codec.cpp", directory / "kernels.cu")
    return build(source_dir, directory / "gpu", "nvcc", "-std=c++17", "-arch=native", kernels)


@pytest.mark.gpu
def test_the_kernels_agree_with_the_cpu(on_a_gpu):
    assert "the kernels, on a GPU" in output_of(on_a_gpu, "200")


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_no_fault_in_the_kernels(on_a_gpu, tool):
    output = output_of("compute-sanitizer", "--tool", tool, "--error-exitcode", "1", on_a_gpu, "30")
    assert "the kernels, on a GPU" in output
