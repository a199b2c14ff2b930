"""The manual says what the library does."""

import ctypes
import re
import subprocess
from itertools import count, takewhile


class Setting(ctypes.Structure):
    _fields_ = [(field, ctypes.c_char_p) for field in ("name", "default", "help")]


def test_the_settings_page_lists_the_librarys_settings(source_dir, build_dir):
    setting_at = ctypes.CDLL(build_dir / "lib/libplait.so").plait_setting_at
    setting_at.argtypes, setting_at.restype = [ctypes.c_size_t], ctypes.POINTER(Setting)
    settings = [found.contents for found in takewhile(bool, map(setting_at, count()))]
    expected = [(b"| `%s` | %s | %s |" % (s.name, s.default, s.help)).decode() for s in settings]
    page = (source_dir / "docs/settings.md").read_text().splitlines()
    assert [line for line in page if line.startswith("| `")] == expected


def test_the_guides_program_prints_what_the_guide_says(source_dir, build_dir, tmp_path):
    guide = (source_dir / "docs/c.md").read_text()
    program, printed = re.search(
        r"```c\n(#include.*?)```.*?```text\n(.*?)```", guide, re.S
    ).groups()
    (tmp_path / "first.c").write_text(program)
    flags = ["-Wall", "-Werror", f"-I{source_dir}/include", f"-L{build_dir}/lib", "-lplait"]
    command = ["cc", "first.c", *flags, f"-Wl,-rpath,{build_dir}/lib"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True, timeout=60) == printed


def test_links_between_pages_lead_somewhere(source_dir):
    for page in [source_dir / "README.md", *source_dir.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
