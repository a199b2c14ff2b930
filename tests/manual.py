"""The manual's pages and their code samples, for the tests that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = {
    path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def samples(language, *names):
    """The blocks in this language, of these pages or of all."""
    text = "".join(PAGES[name] for name in names or PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def on_loopback(sample, address):
    """The sample with `address` for the host that it names, so that it reaches no other."""
    return re.sub(r"\b(\d+(\.\d+){3}|HOST)(:\d+)?\b", address, sample)
