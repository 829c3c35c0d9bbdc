"""The keyword arguments of the SDK's methods, and the flags of `dynocap` that they stand for."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
NetworkMode = Literal["none", "filtered", "nat"]


class DaemonOptions(TypedDict, total=False):
    """The defaults are DYNOCAP_HOME, DYNOCAP_HOST and DYNOCAP_CREDENTIAL."""

    home: StrPath
    host: str
    credential: StrPath


class NetworkOptions(TypedDict, total=False):
    network: NetworkMode
    allow: Sequence[str]
    secrets: Sequence[str]
    """Each is VARIABLE@HOST, and takes its value from this process's environment."""
    resolve: Mapping[str, str]
    ca_certs: Sequence[StrPath]


class MachineOptions(DaemonOptions, NetworkOptions, total=False):
    name: str
    runtime: str
    packages: Sequence[str]
    image: str
    dockerfile: StrPath
    build_context: StrPath
    exact_context: bool
    keep_owners: bool
    no_sudo: bool
    ttl: int
    cpus: int
    memory_mib: int
    disk_gib: int
    backend: Literal["qemu", "vz", "namespace"]
    audit: bool


class CloneOptions(MachineOptions, total=False):
    history: Literal["branches", "head", "none"]
    exclude: Sequence[str]
    include: Sequence[str]
    ref: str
    git_token_env: str
    ssh_key: StrPath


class ExecOptions(TypedDict, total=False):
    cwd: str | None
    env: Mapping[str, str] | None
    user: str | int | None
    timeout: float | None
    """In seconds. There is no deadline by default."""
    terminal: tuple[int, int] | None
    """The rows and columns of a pseudo-terminal, on which all output is stdout."""
    max_output_bytes: int
    """How much of the end of each stream a `Completed` keeps. The default is 256 MiB."""


def refuse_unknown(options: Mapping[str, object], known: type) -> None:
    """A misspelt `timeout` or `host` must not be dropped in silence."""
    if unknown := options.keys() - known.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


_RENAMED = {
    "ca_certs": "ca-cert",
    "disk_gib": "disk",
    "memory_mib": "memory",
    "packages": "with",
    "secrets": "secret",
}


def flags(options: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its flag, so that no value can be read as another flag."""
    words = []
    for key, value in options.items():
        flag = "--" + _RENAMED.get(key, key.replace("_", "-"))
        if value is None or isinstance(value, bool):
            words += [flag] if value else []
        elif isinstance(value, Mapping):
            words += [f"{flag}={name}={item}" for name, item in value.items()]
        elif isinstance(value, os.PathLike):
            words.append(f"{flag}={os.fspath(value)}")
        elif isinstance(value, str | int | float):
            words.append(f"{flag}={value}")
        else:
            words += [f"{flag}={item}" for item in value]
    return words
