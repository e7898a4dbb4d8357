"""Child processes that never outlive their parent, however it ends, and ports for them to listen on."""

import atexit
import random
import socket
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"

# The shell execs the program, and leaves a subshell reading a pipe whose other end only the parent holds. The kernel
# closes that end when the parent dies, even by SIGKILL, and the subshell then kills the child's process group.
_TETHER = 'exec 3<&0; { read -r _ <&3; kill -s KILL 0; } & exec "$@" </dev/null 3<&-'
_MOST_CLAIMS = 64
_claims: deque[socket.socket] = deque()


@atexit.register
def _release_claims() -> None:
    for claim in _claims:
        claim.close()


class Child:
    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str]) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                cwd=log.parent,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def kill(self) -> None:
        self.process.kill()
        with self.process:  # Leaving it closes the pipe and waits.
            pass


def free_port() -> int:
    """A free port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    for port in random.SystemRandom().sample(range(10_000, 32_000), 100):
        # The server may take seconds to bind the port. Holding the same UDP port reserves it against other sandboxes.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.popleft().close()
        return port
    raise OSError(f"no port is free on {LOOPBACK}")
