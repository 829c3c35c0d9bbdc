"""A forwarded port."""

import atexit
import json
import threading
from subprocess import Popen
from typing import Self

from ._cancel import cancellable
from ._program import finish, logger


class Forward:
    """Both ends are on the loopback. The port is open until this or its sandbox is closed."""

    def __init__(self, child: Popen[bytes]) -> None:
        assert child.stdout
        with cancellable(child.terminate):
            line = child.stdout.readline()
        ports = json.loads(line) if line else finish(child)
        self.host_port: int = ports["hostPort"]
        self.guest_port: int = ports["guestPort"]
        self._child = child
        atexit.register(self.close)
        threading.Thread(target=self._log_warnings, name="dynocap-forward", daemon=True).start()

    def _log_warnings(self) -> None:
        with self._child:
            for line in self._child.stderr or []:
                logger.info("%s", line.decode(errors="replace").rstrip())
        atexit.unregister(self.close)

    def close(self) -> None:
        self._child.terminate()
        self._child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
