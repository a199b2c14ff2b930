"""The manual says what the library does."""

import ctypes
import json
import re
import subprocess
from itertools import count, takewhile

import pytest
from manual import PAGES, ROOT, samples

HEADER = (ROOT / "include/plait/plait.h").read_text()
# A fragment runs inside the first program, once its transfer has ended.
FRAGMENT = """{
    plait_agent *agent = prefill;
    plait_region *layers[] = {pool};
    size_t layer_count = 1;
    plait_grant *grant;
    void *bytes;
    %s
    printf("errors: %%s.\\n", plait_last_error());
}
"""


class Setting(ctypes.Structure):
    _fields_ = [(field, ctypes.c_char_p) for field in ("name", "default", "help")]


def test_the_settings_page_lists_the_librarys_settings(source_dir, build_dir):
    setting_at = ctypes.CDLL(build_dir / "lib/libplait.so").plait_setting_at
    setting_at.argtypes, setting_at.restype = [ctypes.c_size_t], ctypes.POINTER(Setting)
    settings = [found.contents for found in takewhile(bool, map(setting_at, count()))]
    expected = [(b"| `%s` | %s | %s |" % (s.name, s.default, s.help)).decode() for s in settings]
    page = (source_dir / "docs/settings.md").read_text().splitlines()
    assert [line for line in page if line.startswith("| `")] == expected


def test_the_index_of_the_c_api_follows_the_header():
    _, *parts = re.split(r"/\* ---- (\w+) ----", HEADER)
    declared = [re.findall(r"^PLAIT_API [^(]*\b(\w+)\(", part, re.M) for part in parts[1::2]]
    rows = re.findall(r"^\| \[?(\w+)\S* \| (.*)", PAGES["c.md"].partition("## The API")[2], re.M)
    listed = [(title, re.findall(r"`(\w+)`", names)) for title, names in rows]
    assert listed == list(zip(parts[::2], declared, strict=True))


def test_the_manual_explains_every_status():
    statuses = set(re.findall(r"PLAIT_ERR_(\w+) =", HEADER))
    assert set(re.findall(r"`([A-Z_]+)`", PAGES["failures.md"])) >= statuses


def test_the_manual_names_only_calls_constants_and_variables_that_exist():
    settings = re.findall(r"^\| `(\w+)`", PAGES["settings.md"], re.M)
    sources = (path for part in ("src", "plugins") for path in (ROOT / part).rglob("*.c"))
    variables = {name for path in sources for name in re.findall(r'"(\w+)"', path.read_text())}
    known = {*re.findall(r"\w+", HEADER), *variables, *(f"PLAIT_{s.upper()}" for s in settings)}
    for name, page in PAGES.items():
        used = re.findall(r"\bplait_\w+(?=\()|\bPLAIT_\w*[A-Z]\b", page)
        assert set(used) <= known, name


@pytest.mark.parametrize(
    "fragment", [text for text in samples("c") if "main(" not in text], ids=len
)
def test_a_fragment_of_c_runs(build_dir, tmp_path, fragment):
    [program] = [text for text in samples("c") if "main(" in text]
    before, cleanup, after = program.partition("plait_notification_free(")
    source = f"#include <inttypes.h>\n{before}{FRAGMENT % fragment}{cleanup}{after}"
    (tmp_path / "sample.c").write_text(source)
    flags = ["-Wall", "-Wno-unused", "-Werror", f"-I{ROOT}/include", f"-L{build_dir}/lib"]
    command = ["cc", "sample.c", *flags, "-lplait", f"-Wl,-rpath,{build_dir}/lib"]
    subprocess.run(command, cwd=tmp_path, check=True)
    env = {"PLAIT_BIND": "127.0.0.1:0"}
    printed = subprocess.check_output([tmp_path / "a.out"], env=env, text=True, timeout=60)
    assert printed.endswith("errors: .\n")
    assert ("printf" in fragment) == (printed.count("\n") > 2)


def test_the_connectors_configuration_is_json():
    [config] = re.findall(r"--kv-transfer-config '(.*?)'", PAGES["vllm.md"], re.S)
    assert json.loads(config)["kv_connector_extra_config"]["backends"] == ["PLAIT"]


def test_links_lead_to_files_and_headings_that_exist():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_the_paths_that_the_manual_names_exist():
    folders = "bench|cmake|docs|examples|include|modules|plugins|python|src|tests|tools"
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]:
        paths = re.findall(rf"(?<=[` ])(?:{folders})/[\w./*-]*(?<!\.)", page.read_text())
        missing = [path for path in paths if not any(ROOT.glob(path.rstrip("/")))]
        assert missing == [], page.name


def test_the_source_files_that_comments_name_exist():
    """A comment may give the end of a path alone, as `wire.c` for `src/link/wire.c`."""
    folders = ("bench", "examples", "include", "modules", "plugins", "src", "tools")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]
    known = [str(path) for path in (*sources, *ROOT.glob("tests/**/*.[ch]"))]
    missing = []
    for source in sources:
        comments = " ".join(re.findall(r"/\*.*?\*/", source.read_text(), re.S))
        for name in re.findall(r"\b(?:\w+/)*\w+\.[ch]\b", comments):
            if not any(path.endswith(f"/{name}") for path in known):
                missing.append(f"{source.relative_to(ROOT)} names {name}")
    assert missing == []


def test_the_manual_gives_the_lock_order():
    ranks = re.findall(r"^    RANK_(\w+),", (ROOT / "src/base/lock.h").read_text(), re.M)
    assert re.findall(r"^\| \d+ \| `([A-Z_]+)` \|", PAGES["architecture.md"], re.M) == ranks
