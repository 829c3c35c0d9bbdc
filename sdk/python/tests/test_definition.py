"""Compose files, as both providers read them."""

import pytest
from dynocap._definition import read_compose
from dynocap.errors import InvalidUsage

SERVICE = """\ufeffservices:\r
  default:\r
    build: {context: app, dockerfile: "${FILE:-Dockerfile}"}\r
    command: tail -f /dev/null\r
    init: true\r
    network_mode: none\r
    cpus: 1.5\r
    mem_limit: 0.5gb\r
    user: 0\r
    working_dir: /srv\r
    environment: [A=$NAME, B=$$x=y]\r
"""


def read(tmp_path, text):
    (tmp_path / "compose.yaml").write_text(text, newline="")
    return read_compose(tmp_path / "compose.yaml", {"NAME": "ada"})


def test_one_service_is_read(tmp_path):
    it = read(tmp_path, SERVICE)
    context = tmp_path / "app"
    build = {"build_context": context, "dockerfile": context / "Dockerfile"}
    assert it.options == {"network": "none", "cpus": 2, "memory_mib": 512, **build}
    assert (it.user, it.path("x"), it.env) == ("0", "/srv/x", {"A": "ada", "B": "$x=y"})


def test_plain_values_keep_their_text(tmp_path):
    values = ["no", "on", "12:30", "0022", "1.10", "1_000", "2020-01-01", "true", "="]
    env = {f"V{index}": value for index, value in enumerate(values)}
    lines = "".join(f"      {name}: {value}\n" for name, value in env.items())
    service = "services:\n  a:\n    user: 1000:50\n    cpus: 0\n    mem_limit: 0\n"
    it = read(tmp_path, f"{service}    environment:\n{lines}")
    assert (it.user, it.env, it.options) == ("1000:50", env, {"network": "nat"})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${U:-${NAME}}", "ada"),
        ("${U-$NAME}", "ada"),
        ("${U:-${V:-x}y}z", "xyz"),
        ("${NAME:-${V}}", "ada"),
        ("${U:-$$NAME}", "$NAME"),
    ],
)
def test_a_default_is_expanded(tmp_path, text, value):
    assert read(tmp_path, f"services: {{a: {{user: '{text}'}}}}").user == value


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("services: {web: {image: a}, db: {image: b}}", r"several services \(web, db\)"),
        ("services: {web: {volumes: ['.:/x'], privileged: true}}", "`privileged`, `volumes`"),
        ("services: {web: {command: [nginx, -g]}}", "command: nginx -g"),
        ("services: {web: {network_mode: host}}", "network_mode: host"),
        ("services: {web: {}}\nnetworks: {default: {internal: true}}", "`networks`"),
        ("services: {web: {image: '${A:?unset}'}}", r"A:\?unset"),
        ("services: {web: {image: '${A:-${B:-${C}}}'}}", "cannot read"),
        ("services: [", "not valid YAML"),
        ("", "no services"),
    ],
)
def test_what_a_sandbox_cannot_honour_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(InvalidUsage, match=named):
        read(tmp_path, text)
