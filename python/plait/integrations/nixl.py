"""Lets this process's NIXL find the backend PLAIT, with nothing exported beforehand."""

import importlib
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_PROGRAM = Path(__file__).parent.parent / "bin" / "plait"


def add_backend() -> None:
    """Call it before NIXL's first agent is made. NIXL keeps its own plugins.

    It does not import NIXL, and does its work once something else has. A host may have variables to
    set before that import, or no use for NIXL at all.
    """
    if "nixl" in sys.modules:
        _set_plugin_directory()
    elif _ImportHook not in sys.meta_path:
        sys.meta_path.insert(0, _ImportHook)


class _ImportHook:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "nixl":
            return None
        others = (finder for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_add(module: ModuleType) -> None:
                execute(module)
                _set_plugin_directory()

            spec.loader.exec_module = execute_and_add  # type: ignore[method-assign]
        return spec


def _own_plugins() -> str:
    """Of the build of NIXL that is loaded here. The program would take seconds to find that out."""
    importlib.import_module("nixl._api")
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        if line.endswith("/libnixl.so"):
            return str(Path(line[line.index("/") :]).with_name("plugins"))
    return ""


def _set_plugin_directory() -> None:
    """A failure only warns, since the process may want none but NIXL's own backends."""
    try:
        chosen = os.environ.get("NIXL_PLUGIN_DIR") or _own_plugins()
        made = subprocess.run(
            [_PROGRAM, "nixl-plugin-dir"],
            env={**os.environ, "NIXL_PLUGIN_DIR": chosen},
            capture_output=True,
            check=True,
        )
    except subprocess.CalledProcessError as failure:
        cause = failure.stderr.decode(errors="replace").strip()
        warnings.warn(f"NIXL will not find the backend PLAIT: {cause}", stacklevel=1)
    except (OSError, ImportError) as failure:
        warnings.warn(f"NIXL will not find the backend PLAIT: {failure}", stacklevel=1)
    else:
        os.environ["NIXL_PLUGIN_DIR"] = os.fsdecode(made.stdout).removesuffix("\n")
