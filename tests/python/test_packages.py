"""What someone gets from `pip install`: of the manylinux wheel, or of a git repository."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig

import pytest
from etcd_cluster import Certificates, Cluster
from faults.rails import why_no_namespaces
from manual import samples
from test_install import CMAKE_PROJECT, FATBIN_MAGIC, PROGRAM, run

import plait

TRANSFER = """
import plait
with plait.Agent() as agent:
    memory = bytearray(b"wheel.....")
    region = agent.register(memory, "memory")
    agent.write(region[:5], agent.connect(agent.metadata()).region("memory")[5:]).wait()
print(memory.decode(), plait.__file__)
"""
ASK_FOR_UCX = """
import plait
try:
    plait.Agent(backends="ucx", ucx_library="libucp-absent.so")
except plait.Error as failure:
    print(failure)
"""
MEET_THROUGH_ETCD = """
import json, ssl, sys, plait
settings = {"bind": "127.0.0.1:0", "same_host": "off", **json.loads(sys.argv[1])}
with plait.Agent("target", **settings) as target, plait.Agent(**settings) as agent:
    target.register(b"hello", "text")
    target.publish()
    received = bytearray(5)
    transfer = agent.read(agent.register(received), agent.connect("name://target").region("text"))
    transfer.wait()
    print(received.decode(), transfer.info().encrypted, ssl.OPENSSL_VERSION)
"""
WATCH_WITH_TOP = """
import plait, socket, subprocess, sys
with socket.create_server(("127.0.0.1", 0)) as holder:
    address = "%s:%d" % holder.getsockname()
with plait.Agent("watched", bind="127.0.0.1:0", metrics=address):
    subprocess.run([sys.argv[1], "top", "--once", address], check=True)
"""
# Only the wheel is built in full. This stands for a host with nothing optional, and is quick.
BARE_BUILD = (
    "-DCMAKE_C_FLAGS_DEBUG=-O0 -DPLAIT_CUDA_ARCH=sm_90 -DCMAKE_CXX_COMPILER=NOTFOUND "
    "-DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON"
)


@pytest.fixture(autouse=True)
def children_import_the_same(monkeypatch):
    """Here they must find only what was installed."""
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def manylinux(source_dir):
    if not (source_dir / ".deps/manylinux").exists():
        pytest.skip("needs the wheel's compilers, which are for x86-64: run tools/setup wheel")
    return source_dir / ".deps/manylinux/tools"


@pytest.fixture(scope="module")
def wheel(source_dir, manylinux, tmp_path_factory):
    """Built from the sdist, so that is whole too."""
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, source_dir / "tools/build_wheel.py", directory], check=True)
    return next(directory.glob("*.whl"))


def install(requirement, venv, **variables):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", "--no-cache-dir", requirement, **variables)
    return venv


@pytest.fixture(scope="module")
def wheel_venv(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="module")
def site(wheel_venv):
    return next(wheel_venv.glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def etcd(source_dir, tmp_path_factory):
    """The settings for a member that wants TLS."""
    programs, folder = source_dir / ".deps/etcd/bin", tmp_path_factory.mktemp("etcd")
    if not programs.exists():
        pytest.skip("needs etcd: run tools/setup peers")
    with Cluster(programs, folder, certificates=Certificates(folder)) as cluster:
        cluster.wait_until_healthy()
        files = {f"etcd_{name}": str(path) for name, path in cluster.files.items()}
        yield {"etcd": cluster.members[0].url, **files}


def binaries(site):
    return [*site.glob("plait*/**/*.so*"), site / "plait/bin/plait"]


def bench(venv, flags="", **variables):
    command = shlex.split(f"bench --size 1MiB --requests 2 --json {flags}")
    return json.loads(run(venv / "bin/plait", *command, **variables))


def check(venv):
    memory, path = run(venv / "bin/python", "-c", TRANSFER).split()
    assert (memory, path.startswith(str(venv))) == ("wheelwheel", True)
    assert bench(venv)["verified"]


def assert_has_kernels(venv, simulated_gpu_env):
    assert FATBIN_MAGIC in next(venv.glob("lib/*/*/plait/lib/libplait.so")).read_bytes()
    result = bench(venv, "--mem cuda --piece 4KiB", **simulated_gpu_env, PLAIT_SAME_HOST="off")
    assert (result["verified"], "kernel" in result["local_paths"]) == (True, True)


def test_the_wheel_works_with_nothing_else_installed(wheel_venv, site):
    check(wheel_venv)
    assert (site / "plait/py.typed").exists()
    assert "install it" in run(wheel_venv / "bin/python", "-c", ASK_FOR_UCX)


def test_auditwheel_grants_the_wheels_tag(wheel, manylinux):
    assert wheel.name == f"plait-{plait.__version__}-cp311-abi3-manylinux_2_28_x86_64.whl"
    verdict = " ".join(run(manylinux / "bin/auditwheel", "show", wheel).split())
    granted = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)
    assert int(granted[1]) <= 28


def test_the_wheel_runs_on_glibc_2_28(manylinux, site):
    (libraries,) = manylinux.glob("*/sysroot/lib64")
    python = [libraries / "ld-2.28.so", "--library-path", libraries, manylinux / "bin/python3.11"]
    modules = [str(site / f"plait/lib/libplait_{name}.so") for name in ("etcd", "http")]
    code = f"{TRANSFER}import ctypes, os\nlist(map(ctypes.CDLL, {modules}))\n"
    code += "print(os.confstr('CS_GNU_LIBC_VERSION'))"
    output = run(*python, "-c", code, PYTHONPATH=str(site), PLAIT_SAME_HOST="off")
    assert output.split() == ["wheelwheel", str(site / "plait/__init__.py"), "glibc", "2.28"]


def test_the_wheel_takes_only_the_c_and_cpp_runtimes_and_zlib_from_the_system(site):
    listing = run("ldd", *binaries(site))
    needed = re.findall(r"(lib[\w+-]+)\S* => (\S+)", listing)
    outside = {name for name, path in needed if not path.startswith(str(site))}
    glibc = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv"}
    assert outside <= glibc | {"libstdc++", "libgcc_s", "libz"}
    assert not re.findall("libstdc|libcurl", run("ldd", site / "plait/_native.abi3.so"))
    searched = re.findall(r"PATH\).*\[(.*)\]", run("readelf", "--dynamic", *binaries(site)))
    assert {entry[:7] for path in searched for entry in path.split(":")} == {"$ORIGIN"}


def test_the_wheels_openssl_is_new_enough_for_vaes_and_shares_no_symbol(wheel_venv, site):
    (crypto,) = site.glob("plait.libs/libcrypto-*")
    code = f"import ctypes; print(ctypes.CDLL('{crypto}').plait_bundled_OpenSSL_version_num())"
    assert int(run(wheel_venv / "bin/python", "-c", code)) >= 0x30100000
    symbols = run("nm", "--dynamic", "--portability", *binaries(site))
    assert not re.findall(r"^(?:SSL|EVP|CRYPTO|curl|json)_\S* [^A]", symbols, re.M)


def test_the_wheel_reaches_etcd_in_a_process_that_has_the_systems_libraries(wheel_venv, etcd):
    python = wheel_venv / "bin/python"
    own = run(python, "-c", "import ssl; print(ssl.OPENSSL_VERSION)")
    theirs = "libssl.so.3 libcrypto.so.3 libcurl.so.4 libjansson.so.4"
    output = run(python, "-c", MEET_THROUGH_ETCD, json.dumps(etcd), LD_PRELOAD=theirs)
    assert output == f"hello True {own}"


def test_the_wheel_trusts_the_systems_authorities(wheel_venv, etcd):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    settings = dict(etcd)
    mount = f"mount --bind {settings.pop('etcd_cacert')} /etc/ssl/certs/ca-certificates.crt"
    trusting = ["unshare", "--mount", "sh", "-ec", f'{mount}; unset SSL_CERT_FILE; exec "$@"', "sh"]
    command = [wheel_venv / "bin/python", "-c", MEET_THROUGH_ETCD, json.dumps(settings)]
    assert run(*trusting, *command).startswith("hello True")


def test_the_wheels_top_reads_an_agents_metrics(wheel_venv):
    command = [wheel_venv / "bin/python", "-c", WATCH_WITH_TOP, wheel_venv / "bin/plait"]
    assert "watched" in run(*command)


def test_each_bundled_library_comes_with_its_licence(site):
    (licences,) = site.glob("plait-*.dist-info/licenses")
    assert "Apache License" in (licences / "LICENSE").read_text()
    packages = dict(re.findall(r"^(\S+): (\S+) ", (licences / "bundled/README").read_text(), re.M))
    assert set(packages) == {path.name for path in site.glob("plait.libs/*")}
    for package in packages.values():
        assert any(path.is_file() for path in (licences / "bundled" / package).rglob("*"))


def test_the_wheels_nccl_plugin_loads_from_where_the_manual_says(wheel_venv, source_dir):
    find = re.search(r"python -c '(.*)'", (source_dir / "docs/nccl.md").read_text())[1]
    path = run(wheel_venv / "bin/python", "-c", find).strip()
    table = f"c_char_p.in_dll(CDLL({path!r}), 'ncclNetPlugin_v11')"
    load = f"from ctypes import *; print({table}.value)"
    assert run(wheel_venv / "bin/python", "-c", load).strip() == "b'Plait'"


def test_nixl_loads_the_wheels_backend_as_the_manual_says_and_keeps_its_own(wheel_venv, tmp_path):
    variables = {
        "PYTHONPATH": sysconfig.get_path("platlib"),
        "XDG_CACHE_HOME": str(tmp_path),
        "PLAIT_BIND": "127.0.0.1:0",
    }
    export, [code] = samples("sh", "nixl.md")[0], samples("python", "nixl.md")
    code += "agent.create_backend('POSIX')\nprint(*agent.backends)"
    script = f". {wheel_venv}/bin/activate; {export} python -c {shlex.quote(code)}"
    output = run("bash", "-ec", script, **variables)
    assert "PLAIT POSIX" in output.splitlines()


def test_the_same_wheel_moves_gpu_memory_with_its_kernels(wheel_venv, simulated_gpu_env):
    assert_has_kernels(wheel_venv, simulated_gpu_env)


def test_a_c_program_builds_against_the_wheel_as_the_manual_says(wheel_venv, source_dir, tmp_path):
    manual = (source_dir / "docs/python.md").read_text()
    commands = re.search(r"```sh\n(prefix=.*?)```", manual, re.S)[1]
    (tmp_path / "program.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT.format(version=plait.__version__))
    script = f"cd {tmp_path}; . {wheel_venv}/bin/activate; {commands} cmake --build build"
    run("bash", "-ec", script)
    for program in ("a.out", "build/program"):
        assert run(tmp_path / program) == f"installed {plait.__version__}\n"


def test_a_git_repository_installs_with_the_kernels_where_there_is_no_cuda_toolkit(
    source_dir, simulated_gpu_env, tmp_path
):
    """A new repository, so that uncommitted changes are tested too."""
    options = ["--no-isolation", "--skip-dependency-check", "--sdist"]
    run(sys.executable, "-m", "build", *options, "-o", tmp_path, source_dir)
    run("tar", "-xf", *tmp_path.glob("*.tar.gz"), "-C", tmp_path)
    (repository,) = tmp_path.glob("*/")
    (repository / "PKG-INFO").unlink()
    identity = "-c user.name=test -c user.email=test@localhost"
    for command in ("init", "add --all", f"{identity} commit -m all"):
        run("git", "-C", repository, *command.split(), GIT_CONFIG_GLOBAL=os.devnull)
    venv = install(
        f"git+file://{repository}",
        tmp_path / "venv",
        SKBUILD_CMAKE_BUILD_TYPE="Debug",
        CMAKE_ARGS=f"{BARE_BUILD} -DPLAIT_NVCC=OFF",
        PIP_LOG=str(tmp_path / "log"),
    )
    assert re.search(
        r"kernel: built with \S+/site-packages/nvidia/", (tmp_path / "log").read_text()
    )
    check(venv)
    assert_has_kernels(venv, simulated_gpu_env)
    jansson = re.search(
        r"libjansson\S* => (\S+)", run("ldd", *venv.glob("lib/*/*/plait/_native*.so"))
    )
    assert jansson[1].startswith(str(venv))
