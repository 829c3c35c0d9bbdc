"""A command that runs in a sandbox."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Literal, NamedTuple, Self

import grpc

from ._cancel import cancellable
from ._daemon import Daemon, chunks, unary, waiting_for
from ._options import ExecOptions
from .errors import DynocapError, InvalidUsage
from .v1 import exec_pb2 as api

_MAX_OUTPUT_BYTES = 256 << 20
_KILLED = 128 + 9


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Completed:
    """How a command ended. A command that fails or passes its deadline raises no error."""

    exit_code: int
    timed_out: bool
    note: str
    """What the daemon knows about this end, such as that memory ran out."""
    truncated: bool
    """Whether a stream passed `max_output_bytes`, so that only its end is here."""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def _start_message(
    sandbox: str, command: str | Sequence[str], options: ExecOptions
) -> api.ExecStart:
    # A misspelt `timeout` or `user` must not be dropped in silence.
    if unknown := options.keys() - ExecOptions.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    env, timeout, size = options.get("env") or {}, options.get("timeout"), options.get("terminal")
    if any("=" in name for name in env):
        raise InvalidUsage("A variable's name has a `=`.", "Give the value apart from the name.")
    return api.ExecStart(
        sandbox=sandbox,
        argv=map(os.fsencode, ["/bin/sh", "-c", command] if isinstance(command, str) else command),
        cwd=os.fsencode(options.get("cwd") or ""),
        env=[os.fsencode(f"{name}={value}") for name, value in env.items()],
        user_name=user_name(options.get("user")),
        timeout_ms=None if timeout is None else max(1, math.ceil(timeout * 1000)),
        terminal=size and api.TerminalSize(rows=size[0], columns=size[1]),
    )


def user_name(user: str | int | None) -> str:
    return "" if user is None else str(user)


class Process:
    """Iterating gives the output as it comes. Output that nobody reads slows the command.

    Leaving a `with` block kills the command and its descendants, unless it has ended.
    """

    def __init__(
        self, daemon: Daemon, sandbox: str, command: str | Sequence[str], options: ExecOptions
    ) -> None:
        self._daemon, self._sandbox = daemon, sandbox
        self._limit = options.get("max_output_bytes", _MAX_OUTPUT_BYTES)
        self._exit: api.ExecExit | None = None
        self._background: Future[None] | None = None
        requests: SimpleQueue[api.ExecRequest | None] = SimpleQueue()
        self._send = requests.put
        self._send(api.ExecRequest(start=_start_message(sandbox, command, options)))
        self._call = daemon.execs.Exec(iter(requests.get, None))
        # gRPC's sending thread waits on the queue until the queue gives None.
        if not self._call.add_callback(lambda: requests.put(None)):
            requests.put(None)
        with waiting_for(self._call.cancel):
            self.index: int = next(self._call).started.index
            """The command's number in its sandbox, for `Sandbox.logs`."""

    def write(self, data: bytes | str) -> None:
        """Queues input, and does not wait for the command to read it."""
        if self._call.is_active():
            for chunk in chunks(data):
                self._send(api.ExecRequest(stdin=chunk))

    def close_stdin(self) -> None:
        self._send(api.ExecRequest(close_stdin=api.CloseStdin()))

    def resize(self, rows: int, columns: int) -> None:
        self._send(api.ExecRequest(resize=api.TerminalSize(rows=rows, columns=columns)))

    def signal(self, number: int) -> None:
        """Sends a signal, by its number on Linux, to the command's process group."""
        request = api.SignalExecRequest(sandbox=self._sandbox, index=self.index, signal=number)
        unary(self._daemon.execs.SignalExec.future(request))

    def kill(self) -> None:
        """Kills the command and all its descendants. Unread output is lost."""
        self._call.cancel()

    def __iter__(self) -> Iterator[Output]:
        return iter(self.read, None)

    def read(self) -> Output | None:
        """Returns the next piece of output, or None once the command has ended."""
        if self._background:
            with cancellable(self.kill):
                return self._background.result()
        return self._receive()

    def wait(self) -> Completed:
        """Waits for the command's end. The result has the output that was not read before."""
        kept, truncated = {"stdout": bytearray(), "stderr": bytearray()}, False
        for stream, data in self:
            kept[stream] += data
            if (excess := len(kept[stream]) - self._limit) > 0:
                del kept[stream][:excess]
                truncated = True
        assert self._exit
        end, (stdout, stderr) = self._exit, map(bytes, kept.values())
        return Completed(end.code, end.timed_out, end.note, truncated, stdout, stderr)

    def _receive(self) -> Output | None:
        while self._exit is None:
            try:
                with waiting_for(self._call.cancel):
                    response = next(self._call)
            except DynocapError:
                if self._call.code() != grpc.StatusCode.CANCELLED:
                    raise
                response = api.ExecResponse(exit=api.ExecExit(code=_KILLED))
            match response.WhichOneof("event"):
                case "stdout":
                    return Output("stdout", response.stdout)
                case "stderr":
                    return Output("stderr", response.stderr)
                case "exit":
                    self._exit = response.exit
                    self._send(None)
        return None

    def _drop_output(self) -> None:
        ended = self._background = Future()

        def drain() -> None:
            try:
                while self._receive():
                    pass
                ended.set_result(None)
            except Exception as error:  # noqa: BLE001 The caller of `wait` gets the error.
                ended.set_exception(error)

        threading.Thread(target=drain, name="dynocap-background", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
