"""Runs the `dynocap` program, which does all work on this machine's files and settings.

The program starts the daemon, decides which of a project's files may leave this machine, and
unpacks and applies what a guest made. Those rules protect the user, so they live in one place.
"""

import json
import logging
import os
import shutil
from functools import cache
from importlib import metadata
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from ._cancel import cancellable
from ._options import DaemonOptions, flags
from .errors import DaemonUnavailable, DynocapError

logger = logging.getLogger("dynocap")

_DAEMON_VARIABLES = ("DYNOCAP_HOME", "DYNOCAP_HOST", "DYNOCAP_CREDENTIAL")


@cache
def _installed_with_package() -> str | None:
    files = (file for found in metadata.distributions(name="dynocap") for file in found.files or [])
    paths = (str(file.locate()) for file in files if file.name == "dynocap")
    return next(filter(os.path.isfile, paths), None)


def find() -> str:
    path = _installed_with_package() or shutil.which("dynocap")
    if not path:
        hint = "Install the wheel for this platform, or put dynocap on PATH."
        raise DaemonUnavailable("The dynocap program is not installed.", hint)
    return path


class Program:
    def __init__(self, options: DaemonOptions) -> None:
        # These are fixed now, so that a sandbox keeps its daemon if the environment changes.
        self._env = {key: os.environ.get(key, "") for key in _DAEMON_VARIABLES}
        self._flags = flags({"host": options.get("host")})
        for name, path in ("HOME", options.get("home")), ("CREDENTIAL", options.get("credential")):
            if path := path or self._env[f"DYNOCAP_{name}"]:
                self._env[f"DYNOCAP_{name}"] = os.path.abspath(path)

    def start(self, *words: str) -> Popen[bytes]:
        argv = [find(), "--json", *self._flags, *words]
        return Popen(argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=os.environ | self._env)

    def run(self, *words: str) -> Any:
        """Returns the JSON that a command prints."""
        with self.start(*words) as child:
            return finish(child)


def finish(child: Popen[bytes]) -> Any:
    """Waits for a command, logs its warnings, and returns its JSON or raises its error."""
    with cancellable(child.terminate):
        stdout, stderr = child.communicate()
    lines = stderr.decode(errors="replace").splitlines()
    for line in lines:
        if line.startswith("warning: "):
            logger.warning("%s", line.removeprefix("warning: "))
    if child.returncode == 0:
        return json.loads(stdout)
    if lines and lines[-1].startswith('{"error":'):
        error = json.loads(lines[-1])["error"]
        raise DynocapError.from_code(error["code"], error["message"], error["recovery"])
    raise DynocapError("\n".join([f"dynocap ended with status {child.returncode}.", *lines]))
