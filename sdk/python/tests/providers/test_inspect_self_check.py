"""Inspect's own check of a provider, unmodified, in a VM."""

import asyncio

import pytest
from dynocap.inspect import DynocapSandboxEnvironment as Provider
from inspect_ai.util import ComposeConfig
from inspect_ai.util._sandbox.self_check import *


@pytest.fixture(scope="module")
def sandbox_env(image):
    # Three of the cases need a default user other than root.
    service = {"image": image, "user": "dev", "working_dir": "/workspace", "network_mode": "none"}
    config = ComposeConfig(services={"default": service})
    environments = asyncio.run(Provider.sample_init("check", config, {}))
    assert environments["default"].sandbox.blocking.info().backend != "namespace"
    yield environments["default"]
    asyncio.run(Provider.sample_cleanup("check", config, environments, False))
