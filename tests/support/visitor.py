"""A `Rig` as a site's users meet it: through the command line, at a terminal or without one."""

import fcntl
import os
import select
import signal
import subprocess
import termios

from tests.support import need, skip, wait_until
from tests.support.rig import HOST, Rig


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it for background commands


class VisitedRig(Rig):
    def __init__(self):
        super().__init__()
        self.ssh = self.home / ".ssh"
        self.key, self.known_hosts = self.ssh / "id_ed25519", self.ssh / "known_hosts"
        self._remote = {"host": HOST, "backend": "builtin", "retry_for": "0s"}
        self.describe()

    def describe(self, **remote):
        """Change some of job.desc's `[remote]`."""
        self._remote |= remote
        lines = "".join(f"{key} = {value}\n" for key, value in self._remote.items())
        (self.work / "job.desc").write_text(f"[remote]\n{lines}")

    def configure(self, lines):
        """Put lines at the top of ~/.ssh/config, where they win."""
        self.ssh_config.write_text(f"{lines}\n{self.ssh_config.read_text()}")

    def rvce(self, arguments="status", code=0):
        cost = self.measure(f"rvce {arguments}", timeout=200)
        assert "Traceback (most" not in cost.err, cost.err
        assert cost.code == code, f"exit {cost.code}: {cost.err}\n{self.sshd_log}"
        return cost

    def at_once(self, count):
        """Run that many commands together."""
        for command in [self.start("rvce status") for _ in range(count)]:
            _, err = command.communicate()
            assert command.returncode == 0, err

    def at_terminal(self, *dialogue, code=0, options=()):
        """Wait for each prompt and type its answer. Returns all that the terminal showed."""
        terminal, theirs = os.openpty()
        process = subprocess.Popen(
            ["rvce", "status", *options], cwd=self.work, env=self.env,
            stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True,
            preexec_fn=_take_terminal,
        )  # fmt: skip
        screen = bytearray()

        def shows(text, start):
            ended = process.poll() is not None
            while select.select([terminal], [], [], 0)[0]:
                screen.extend(os.read(terminal, 4096))
            return ended or (text and text.encode() in screen[start:])

        try:
            for prompt, answer in dialogue:
                start = len(screen)
                wait_until(lambda prompt=prompt, start=start: shows(prompt, start))
                assert prompt.encode() in screen[start:], screen.decode()
                os.write(terminal, f"{answer}\n".encode())
            wait_until(lambda: shows(None, 0))
        finally:
            os.close(terminal)
            os.close(theirs)
        assert process.returncode == code, screen.decode()
        return screen.decode()

    def serve_with_pam(self, config, stack):
        """The real PAM, reading `stack` instead of this machine's, in a mount namespace."""
        if subprocess.run([need("unshare"), "-m", "true"], capture_output=True).returncode:
            skip("needs the right to make a mount namespace")
        folder = self.root / "pam.d"
        folder.mkdir(exist_ok=True)
        rest = (f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
        (folder / "sshd").write_text(f"{stack}\n{''.join(rest)}")
        launcher = ("unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/pam.d && exec "$@"')
        self.restart_sshd(f"UsePAM yes\nPermitRootLogin yes\n{config}", (*launcher, str(folder)))

    def ask_for_secrets(self, config, *secrets):
        """Each secret works once. Returns the file that lists every attempt."""
        valid, attempts = self.root / "valid", self.root / "attempts"
        valid.write_text("".join(f"{secret}\n" for secret in secrets))
        attempts.touch()
        check = self.script(
            self.root / "check",
            f's=$(tr -d "\\\\0"); echo "[$s]" >> {attempts}\n'
            f'grep -qx -- "$s" {valid} && sed -i "/^$s$/d" {valid}',
        )
        self.serve_with_pam(config, f"auth requisite pam_exec.so expose_authtok quiet {check}")
        return attempts

    @staticmethod
    def script(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{text}\n")
        path.chmod(0o755)
        return path

    def running(self, word):
        """The processes of this rig, at either end, with `word` in their command line."""
        return {pid for pid, command in self.processes().items() if word in command}

    def keepers(self):
        return self.running("rvce.link.keeper")

    def agents(self):
        return self.running("rvce_server.agent.main")
