"""A program for jobs to run: `server.py ADDRESS FILE [PORT]` listens, and writes its port there.

A caller's first line says what it wants.
"""

import hashlib
import os
import socket
import struct
import sys
import threading
from pathlib import Path


def serve(end):
    with end, end.makefile("rb") as reader:
        verb, *words = reader.readline().decode().split() or [""]
        try:
            if verb == "echo":
                while data := reader.read1(1 << 16):
                    end.sendall(data)
            elif verb == "digest":
                end.sendall(hashlib.sha256(reader.read()).digest())
            elif verb == "node":
                end.sendall(os.environ.get("SLURMD_NODENAME", "").encode())
            elif verb == "abort":
                end.sendall(b"half")
                reader.read(1)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            elif verb == "text":
                end.sendall(b"".join(b"step %d of many\n" % n for n in range(int(words[0]))))
            elif verb == "last":
                end.sendall(bytes(int(words[0])))
                os._exit(0)
            elif verb == "flood":
                flood(end)
        except ConnectionResetError:
            Path(f"{sys.argv[2]}.reset").touch()


def flood(end):
    """Say how much had been sent once no more would go, and then finish."""
    sent = 0
    end.settimeout(1)
    try:
        while sent < 200 << 20:
            sent += end.send(bytes(1 << 16))
    except TimeoutError:
        pass
    publish(f"{sys.argv[2]}.sent", sent)


def publish(name, number):
    Path(f"{name}.new").write_text(str(number))
    os.rename(f"{name}.new", name)


if __name__ == "__main__":
    address, port = sys.argv[1], int(sys.argv[3]) if sys.argv[3:] else 0
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, backlog=600)
    publish(sys.argv[2], listener.getsockname()[1])
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
