"""A program with a port, commands that forward it, and callers."""

import socket
import sys
import threading
from pathlib import Path

from tests.support import wait_until

RELAY = "rvce_server.ports.relay"
SERVER = f"{sys.executable} {Path(__file__).parents[1] / 'ports' / 'server.py'}"


def serve(address="127.0.0.1", port=""):
    """Shell that runs the program, which writes its port to `$HOME/port`."""
    return f'{SERVER} {address} "$HOME/port" {port}'


def number_in(path):
    return int(wait_until(path.read_text))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def call(port, line):
    end = socket.create_connection(("127.0.0.1", port), timeout=60)
    end.sendall(f"{line}\n".encode())
    return end


def read_all(end):
    with end, end.makefile("rb") as reader:
        return reader.read()


def echoes(end, data=b"hello"):
    end.sendall(data)
    with end.makefile("rb") as reader:
        return reader.read(len(data)) == data


def echo_all(end, data):
    """Send it all while reading, close this direction, and give what came back."""

    def send():
        end.sendall(data)
        end.shutdown(socket.SHUT_WR)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    return read_all(end)


class Running:
    """A command in the background, and what it has said on stderr."""

    def __init__(self, process):
        self.process, self.said = process, ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def says(self, text):
        wait_until(lambda: text in self.said or not self._reader.is_alive())
        assert text in self.said, self.said
        return self

    def ends(self):
        code = self.process.wait(60)
        self._reader.join(10)
        self.process.stdout.close()
        assert "Traceback" not in self.said, self.said
        return code

    def _read(self):
        with self.process.stderr as lines:
            for line in lines:
                self.said += line
