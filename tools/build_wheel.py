#!/usr/bin/env python3
"""Builds the sdist and, from it, the manylinux wheel. Run `tools/setup wheel` first."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".deps/manylinux/tools"
LIBRARIES = ROOT / ".deps/manylinux/libraries"
PLATFORM = "manylinux_2_28_x86_64"
TRIPLET = "x86_64-conda-linux-gnu"
SYMBOL_PREFIX = "plait_bundled_"
LINKERS_SYMBOLS = {"_init", "_fini", "_end", "_edata", "__bss_start"}


def run(tool: str, *arguments: str | Path, **variables: str) -> str:
    env = {**os.environ, "PATH": f"{TOOLS}/bin:{os.environ['PATH']}", **variables}
    command = [TOOLS / "bin" / tool, *arguments]
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}build_wheel: {tool} failed")
    return result.stdout


def only(directory: Path, pattern: str) -> Path:
    (path,) = directory.glob(pattern)
    return path


def binaries(tree: Path) -> list[Path]:
    files = (path for path in sorted(tree.rglob("*")) if path.is_file())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def unpack(wheel: Path) -> Path:
    run("wheel", "unpack", wheel, "--dest", wheel.parent / "unpacked")
    return only(wheel.parent / "unpacked", "*")


def pack(tree: Path, directory: Path) -> Path:
    directory.mkdir()
    run("wheel", "pack", tree, "--dest-dir", directory)
    return only(directory, "*.whl")


def compile_for_old_glibc(directory: Path) -> None:
    definitions = [
        f"-DPLAIT_NVCC={TOOLS}/bin/nvcc",
        f"-DCMAKE_PREFIX_PATH={LIBRARIES}",
        f"-DOPENSSL_ROOT_DIR={LIBRARIES}",
        "-DCURL_NO_CURL_CMAKE=ON",
        "-DPLAIT_MANYLINUX=ON",
    ]
    settings = [f"-Ccmake.args={';'.join(definitions)}", "-Cbuild-dir=build"]
    settings += ["--no-isolation", "--skip-dependency-check"]
    compilers = {"CC": f"{TRIPLET}-gcc", "CXX": f"{TRIPLET}-g++", "NVCC_CCBIN": f"{TRIPLET}-g++"}
    flags = {"LDFLAGS": f"-Wl,-rpath-link,{LIBRARIES}/lib"}
    run("python", "-I", "-m", "build", *settings, "-o", directory, ROOT, **compilers, **flags)


def drop_absolute_search_paths(tree: Path) -> None:
    """The compiler adds its own, where anyone might put a library on a user's machine."""
    for path in binaries(tree):
        entries = run("patchelf", "--print-rpath", path).strip().split(":")
        relative = [entry for entry in entries if entry.startswith("$ORIGIN")]
        run("patchelf", "--remove-rpath", path)
        if relative:
            run("patchelf", "--set-rpath", ":".join(relative), path)


def rename_bundled_symbols(tree: Path, table: Path) -> None:
    """auditwheel renames only files. A program's own OpenSSL would still take the calls that it
    knows, and leave the newer ones to ours."""
    names = set()
    for library in binaries(tree / "plait.libs"):
        for line in run(f"{TRIPLET}-nm", "-D", "-P", "--defined-only", library).splitlines():
            name, kind, *_ = line.split()
            if kind != "A":  # the name of a symbol version
                names.add(name.partition("@")[0])
    names -= LINKERS_SYMBOLS
    table.write_text("".join(f"{name} {SYMBOL_PREFIX}{name}\n" for name in sorted(names)))
    for path in binaries(tree):
        run("patchelf", "--rename-dynamic-symbols", table, path)


def add_licences(tree: Path) -> None:
    packages = [json.loads(path.read_text()) for path in LIBRARIES.glob("conda-meta/*.json")]
    licences = only(tree, "*.dist-info") / "licenses/bundled"
    index = ["These builds by conda-forge are in plait.libs, with files and symbols renamed."]
    index.append("Each package holds its recipe, which names its source.\n")
    for library in binaries(tree / "plait.libs"):
        original = "lib/" + re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
        (package,) = (package for package in packages if original in package["files"])
        texts = Path(package["extracted_package_dir"]) / "info/licenses"
        shutil.copytree(texts, licences / package["name"], dirs_exist_ok=True)
        address = f"https://anaconda.org/conda-forge/{package['name']}"
        build = f"{package['name']} {package['version']} {package['build']}"
        index.append(f"{library.name}: {build}, {package['license']}, {address}")
    (licences / "README").write_text("\n".join([*index, ""]))


def bundle(wheel: Path, scratch: Path) -> Path:
    tree = unpack(wheel)
    drop_absolute_search_paths(tree)
    wheel = pack(tree, scratch / "relative")
    options = ["--plat", PLATFORM, "--only-plat", "--wheel-dir", str(scratch / "repaired")]
    run("auditwheel", "repair", *options, wheel, LD_LIBRARY_PATH=f"{LIBRARIES}/lib")
    tree = unpack(only(scratch / "repaired", "*.whl"))
    rename_bundled_symbols(tree, scratch / "symbols")
    add_licences(tree)
    return pack(tree, scratch / "finished")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", default=ROOT / "build/dist")
    directory = parser.parse_args().directory
    if not (TOOLS.exists() and LIBRARIES.exists()):
        sys.exit("build_wheel: the compilers are missing; run tools/setup wheel")
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        built = Path(name) / "built"
        compile_for_old_glibc(built)
        for path in (only(built, "*.tar.gz"), bundle(only(built, "*.whl"), Path(name))):
            print(shutil.copy(path, directory))


if __name__ == "__main__":
    main()
