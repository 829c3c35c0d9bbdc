"""Runs a command on a copy of a directory, on a remote host, and saves its changes as a patch."""

import argparse
import os
import sys
import tarfile
import tempfile
import time
import uuid
from pathlib import Path

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from dynocap.v1.exec_pb2 import ExecRequest, ExecStart
from dynocap.v1.exec_pb2_grpc import ExecServiceStub
from dynocap.v1.file_pb2 import UploadRequest
from dynocap.v1.file_pb2_grpc import FileServiceStub
from dynocap.v1.finish_pb2 import FinishRequest, ReadResultRequest
from dynocap.v1.finish_pb2_grpc import FinishServiceStub
from dynocap.v1.sandbox_pb2 import CreateSandboxRequest, Sandbox, Source
from dynocap.v1.sandbox_pb2_grpc import SandboxServiceStub

CHUNK_BYTES = 1 << 20
RETRY_SECONDS = (1, 2, 4, 8)


def connect(address: str, credential: Path) -> grpc.Channel:
    # The file holds a key, its certificate, and last the certificate of the host's authority.
    own, begin, authority = credential.read_bytes().rpartition(b"-----BEGIN CERTIFICATE-----")
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(begin + authority, own, own))


def upload(channel: grpc.Channel, directory: Path) -> str:
    """Sends everything. The daemon applies the ignore rules."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add(directory.resolve(), arcname=".")
        file.seek(0)
        chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
        return FileServiceStub(channel).Upload(UploadRequest(tar=tar) for tar in chunks).upload_id


def create(channel: grpc.Channel, upload_id: str) -> Sandbox:
    """Names no runtime, so the project's files choose one."""
    # A lost connection hides whether the task was made. With a key, asking again makes no second.
    key = str(uuid.uuid4())
    request = CreateSandboxRequest(source=Source(upload_id=upload_id), idempotency_key=key)
    pauses = list(RETRY_SECONDS)
    while True:
        try:
            for event in SandboxServiceStub(channel).CreateSandbox(request):
                if event.warning:
                    note(f"warning: {event.warning}")
            return event.sandbox
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or not pauses:
                raise
            note("The connection was lost. Trying again.")
            time.sleep(pauses.pop(0))


def execute(channel: grpc.Channel, task: str, command: list[str]) -> int:
    start = ExecStart(sandbox=task, argv=map(os.fsencode, command))
    # The end of the requests is the end of the command's input.
    for event in ExecServiceStub(channel).Exec(iter([ExecRequest(start=start)])):
        for stream, data in ((sys.stdout, event.stdout), (sys.stderr, event.stderr)):
            stream.buffer.write(data)
            stream.buffer.flush()
    return event.exit.code


def finish(channel: grpc.Channel, task: str, patch: Path) -> None:
    finishes = FinishServiceStub(channel)
    for event in finishes.Finish(FinishRequest(sandbox=task)):
        if event.HasField("sensitive_path"):
            sensitive = event.sensitive_path
            note(f"Read {os.fsdecode(sensitive.path)!r} first: {sensitive.reason}")
    # The patch comes in pieces, so gRPC's limit of 4 MiB for a message can stay as it is.
    with patch.open("wb") as file:
        for piece in finishes.ReadResult(ReadResultRequest(sandbox=task, path=b"changes.patch")):
            file.write(piece.data)
    note(f"Changed paths: {event.result.summary.changed_paths}. The patch is {patch}")


def explain(error: grpc.RpcError) -> str:
    """The daemon's own errors carry a stable reason and a hint. Those of the transport do not."""
    assert isinstance(error, grpc.Call)
    status, info = rpc_status.from_call(error), ErrorInfo()
    if status and any(detail.Unpack(info) for detail in status.details):
        return f"{info.reason}: {status.message}\nhint: {info.metadata['recovery']}"
    return f"{error.code().name}: {error.details()}"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="HOST:PORT of `dynocapd --listen`")
    parser.add_argument("credential", type=Path, help="the file from `dynocap host issue`")
    parser.add_argument("directory", type=Path)
    parser.add_argument("patch", type=Path, help="where to save the changes")
    parser.add_argument("command", nargs="+", help="after --")
    args = parser.parse_args()
    try:
        with connect(args.address, args.credential) as channel:
            task = create(channel, upload(channel, args.directory))
            note(f"{task.id} runs {task.runtime}")
            code = execute(channel, task.id, args.command)
            finish(channel, task.id, args.patch)
            return code
    except grpc.RpcError as error:
        note(f"error: {explain(error)}")
    except OSError as error:
        note(f"error: {error}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
