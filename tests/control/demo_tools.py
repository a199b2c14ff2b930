"""Talks to the demo programs and to etcd."""

import base64
import json
import socket
import urllib.request


def free_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def read_until(process, words):
    """The output up to and with the first line that has these words."""
    output = ""
    while words not in output:
        line = process.stdout.readline()
        assert line, f"{words!r} never came: {output}{process.stderr and process.stderr.read()}"
        output += line
    return output


def finish(process, code=0):
    """The rest of standard output, and standard error."""
    process.stdin.close()
    process.wait(timeout=60)
    output, errors = process.stdout.read(), process.stderr and process.stderr.read()
    assert process.returncode == code, f"exit {process.returncode}: {output}{errors}"
    return output, errors


class Etcd:
    def __init__(self, url):
        self.url = url

    def entries(self):
        everything = json.dumps({"key": "AA==", "range_end": "AA=="}).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/v3/kv/range", everything, timeout=60) as reply:
            pairs = json.load(reply).get("kvs", [])
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", ""))
            for pair in pairs
        }
