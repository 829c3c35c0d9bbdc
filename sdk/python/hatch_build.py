"""Generates the gRPC stubs, and puts the programs in a platform wheel.

DYNOCAP_WHEEL_TREE names an unpacked release archive, and DYNOCAP_WHEEL_PLATFORM the wheel's
platform tag. Without them the wheel is pure Python, and uses the `dynocap` on PATH.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent.resolve()


def generate_stubs() -> None:
    proto, source = ROOT.parents[1] / "proto", ROOT / "src"
    shutil.rmtree(source / "dynocap/v1", ignore_errors=True)
    outputs = [f"--{kind}_out={source}" for kind in ("python", "grpc_python")]
    outputs += [f"--{kind}_out=quiet:{source}" for kind in ("mypy", "mypy_grpc")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={proto}", *outputs]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    files = sorted(proto.glob("dynocap/v1/*.proto"))
    subprocess.run([*protoc, *files], check=True, env={**os.environ, "PATH": path})
    (source / "dynocap/v1/__init__.py").touch()


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate_stubs()
        if tree := os.environ.get("DYNOCAP_WHEEL_TREE"):
            # The programs go in the environment's bin/, and find the kernel in share/ beside it.
            build_data["shared_scripts"] = {str(it): it.name for it in Path(tree, "bin").iterdir()}
            build_data["shared_data"] = {f"{tree}/share/dynocap": "share/dynocap"}
            build_data["tag"] = f"py3-none-{os.environ['DYNOCAP_WHEEL_PLATFORM']}"
            build_data["pure_python"] = False
