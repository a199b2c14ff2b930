"""Runs the `plait` program, on loopback alone."""

import json
import os
import subprocess

import pytest

TIMEOUT_S = 120


class Program:
    def __init__(self, path):
        self.path = path
        self.env = {
            name: text for name, text in os.environ.items() if not name.startswith("PLAIT_")
        }
        self.env["PLAIT_BIND"] = "127.0.0.1:0"
        self.processes = []

    def start(self, *arguments, env=None, **options):
        """The process is killed when the test ends."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [self.path, *map(str, arguments)],
            env={**self.env, **(env or {})},
            text=True,
            **{**pipes, **options},
        )
        self.processes.append(process)
        return process

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        output, errors = process.communicate(timeout=TIMEOUT_S)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def bench(self, *arguments, **options):
        """The report of a run that must succeed with every byte right."""
        run = self.run("bench", "--json", *arguments, **options)
        assert run.returncode == 0, run.stderr
        report = json.loads(run.stdout)
        assert report["verified"] is True
        return report

    def refusal(self, *arguments, **options):
        """The message of a run that must fail by itself, with no result."""
        run = self.run(*arguments, **options)
        assert run.returncode in (1, 2), run.stderr
        assert run.stdout == ""
        return run.stderr

    def serve(self, *arguments, **options):
        """A server that is listening, with its `address` and `port`."""
        server = self.start("serve", "--port", 0, *arguments, **options)
        line = server.stdout.readline()
        assert line.startswith("listening on "), server.stderr.read()
        server.address = line.split()[-1]
        server.port = int(server.address.rpartition(":")[2])
        return server


@pytest.fixture
def plait(plait_bin):
    program = Program(plait_bin)
    yield program
    for process in program.processes:
        with process:
            process.kill()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu_env(request):
    """What to add to the environment for `--mem cuda`."""
    if request.param == "real":
        return {}
    return {"LD_LIBRARY_PATH": request.getfixturevalue("simulated_gpu_env")["LD_LIBRARY_PATH"]}


@pytest.fixture
def make_trace(tmp_path):
    """Writes a trace. Each request is an input length, or the whole object."""

    def write(*requests):
        objects = [each if isinstance(each, dict) else {"input_length": each} for each in requests]
        path = tmp_path / "trace.jsonl"
        path.write_text("".join(json.dumps(each) + "\n" for each in objects))
        return path

    return write
