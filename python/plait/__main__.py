"""The `plait` command: hands over to the program that the package brings."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "plait", ["plait", *sys.argv[1:]])


if __name__ == "__main__":
    main()
