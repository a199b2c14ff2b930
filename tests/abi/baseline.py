#!/usr/bin/env python3
"""Compares the public header with the stored ABI. Run as a program, it renews what is stored.

libabigail reads a library of stubs made from the header and the real version script, so the result
does not depend on the type of build. Macros and anonymous enums leave no trace there, so the value
of every constant is stored too.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
HEADER = HERE.parent.parent / "include/plait/plait.h"
VERSION_SCRIPT = HERE.parent.parent / "cmake/plait.map"
STORED_ABI, STORED_CONSTANTS = HERE / "libplait.abi", HERE / "constants.txt"
NOT_CONSTANTS = {"PLAIT_PLAIT_H", "PLAIT_API", "PLAIT_INIT", "PLAIT_INIT_", "PLAIT_VERSION"}
# Only the library allocates these, so they can grow with no `struct_size`.
MADE_BY_THE_LIBRARY = {"plait_counters", "plait_notification", "plait_setting"}
DUMP = "abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs"
DUMP += " --no-parameter-names --type-id-style hash"


def run(work, *command):
    return subprocess.check_output(command, cwd=work, text=True, timeout=120)


def dump_abi(header, work):
    stubs = re.sub(r"^(PLAIT_API [^;]*);", r"\1 { __builtin_trap(); }", header, flags=re.M)
    (work / "plait.c").write_text(stubs)
    script = f"-Wl,--version-script={VERSION_SCRIPT}"
    run(work, "cc", "-g", "-shared", "-fPIC", script, "-o", "stubs.so", "plait.c")
    return run(work, *DUMP.split(), "stubs.so")


def list_constants(header, work):
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.S)
    names = sorted(set(re.findall(r"\bPLAIT_\w+", code)) - NOT_CONSTANTS)
    prints = "".join(f'printf("{name} %lld\\n", (long long)({name}));' for name in names)
    (work / "constants.c").write_text(f"{header}#include <stdio.h>\nint main(void) {{{prints}}}")
    run(work, "cc", "-o", "constants", "constants.c")
    return run(work, "./constants")


def structs(tree):
    return {each.get("name"): each for each in tree.iter("class-decl") if len(each)}


def fields(struct):
    return [member.find("var-decl").get("name") for member in struct]


def undo_allowed_growth(current, stored):
    """abidiff's own suppression of added fields would also hide any other change to their struct.

    A field in the old padding is not allowed: `struct_size` could not tell whether it was set.
    """
    for name, old in structs(stored).items():
        new, old_bits = structs(current).get(name), old.get("size-in-bits")
        if new is None or not (fields(old)[0] == "struct_size" or name in MADE_BY_THE_LIBRARY):
            continue
        first_free_bit = 0 if name in MADE_BY_THE_LIBRARY else int(old_bits)
        for member in new[len(old) :]:
            if int(member.get("layout-offset-in-bits")) >= first_free_bit:
                new.remove(member)
                new.set("size-in-bits", old_bits)


def lost_fields(current, stored):
    """abidiff takes a new name for harmless, but it breaks the callers' source."""
    now = {name: fields(struct) for name, struct in structs(current).items()}
    return [
        f"{name}.{field} is gone"
        for name, struct in structs(stored).items()
        for field in fields(struct)
        if field not in now.get(name, [])
    ]


def breaking_changes(header):
    """What in the text `header` would break a program that was built for the stored ABI."""
    with TemporaryDirectory() as directory:
        work = Path(directory)
        constants = list_constants(header, work).splitlines()
        stored, current = map(
            ElementTree.fromstring, (STORED_ABI.read_text(), dump_abi(header, work))
        )
        undo_allowed_growth(current, stored)
        (work / "current.abi").write_bytes(ElementTree.tostring(current))
        compare = ["abidiff", "--no-added-syms", STORED_ABI, work / "current.abi"]
        result = subprocess.run(compare, capture_output=True, text=True, timeout=120)
    changes = [f"abidiff: {result.stdout}{result.stderr}"] if result.returncode else []
    changes += lost_fields(current, stored)
    lost = [line for line in STORED_CONSTANTS.read_text().splitlines() if line not in constants]
    return changes + [line.replace(" ", " is no longer ") for line in lost]


def main():
    parser = argparse.ArgumentParser(description="Stores the public header's ABI as the baseline.")
    parser.add_argument("--force", action="store_true", help="even if it breaks the stored one")
    header = HEADER.read_text()
    if not parser.parse_args().force and (changes := breaking_changes(header)):
        sys.exit("\n".join([*changes, "These would break programs. --force stores them anyway."]))
    with TemporaryDirectory() as work:
        STORED_ABI.write_text(dump_abi(header, Path(work)))
        STORED_CONSTANTS.write_text(list_constants(header, Path(work)))


if __name__ == "__main__":
    main()
