"""What ssh runs, by way of askpass.sh, to ask something. It passes the prompt to rvce."""

import os
import socket
import sys


def main() -> int:
    with socket.socket(socket.AF_UNIX) as end:
        end.connect(os.environ["RVCE_ASKPASS_SOCKET"])
        end.sendall(os.fsencode(f"{os.environ.get('SSH_ASKPASS_PROMPT', '')}\n{sys.argv[1]}"))
        end.shutdown(socket.SHUT_WR)
        answer = end.makefile("rb").read()
    sys.stdout.buffer.write(answer)
    return 0 if answer else 1


if __name__ == "__main__":
    sys.exit(main())
