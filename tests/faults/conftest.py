import contextlib
import socket

import pytest

pytest.register_assert_rewrite("puppet")

from puppet import Stage  # noqa: E402
from relay import Relay  # noqa: E402


@pytest.fixture
def stage(build_dir):
    """Every test that uses it also shows that no agent died of a signal or wrote to stdout."""
    with Stage(build_dir) as stage:
        yield stage
        stage.print_logs()


@pytest.fixture
def relay():
    with contextlib.closing(Relay()) as relay:
        yield relay


@pytest.fixture
def reserve_port():
    """Gives loopback ports that refuse connections, and that stay the test's between agents."""
    with contextlib.ExitStack() as holders:

        def reserve():
            holder = holders.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            return holder.getsockname()[1]

        yield reserve


@pytest.fixture(params=["write", "read"])
def op(request):
    return request.param


@pytest.fixture(params=["host", "gpu"])
def memory(request):
    """The GPU is the simulated one."""
    return request.param
