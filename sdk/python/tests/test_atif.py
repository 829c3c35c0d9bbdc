"""Harbor's own model reads what `dynobox run --atif` writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harbor.models.trajectories import Trajectory

FAKE_CLAUDE = Path(__file__).parents[3] / "tests/src/agent/fake-claude.sh"


def test_harbor_validates_each_job_s_trajectory(tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copyfile(FAKE_CLAUDE, tmp_path / "bin/claude")
    (tmp_path / "bin/claude").chmod(0o755)
    checks = [{"type": "finalMessage.contains", "text": "done"}]
    scenarios = [
        {"name": "calls", "prompt": "echo oops; false\necho done", "assertions": checks},
        {"name": "crashes", "prompt": "true\n!exit 3", "assertions": checks},
    ]
    dyno = {"name": "atif", "harnesses": ["claude-code"], "scenarios": scenarios}
    (tmp_path / "a.dyno.yaml").write_text(json.dumps(dyno))
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "ANTHROPIC_API_KEY": "not-a-real-key"}
    run = ["dynobox", "run", "--network=none", "--runtime=shell:1", "--atif=out"]
    assert subprocess.run(run, cwd=tmp_path, env=os.environ | env, check=False).returncode == 1

    files = sorted((tmp_path / "out").iterdir())
    calls, crashes = (Trajectory.model_validate_json(file.read_text()) for file in files)
    prompt, failed, worked, answer = calls.steps
    assert (prompt.source, prompt.message) == ("user", scenarios[0]["prompt"])
    assert [it.observation.results[0].content for it in (failed, worked)] == ["oops", "done"]
    assert (worked.tool_calls[0].arguments, answer.message) == ({"command": "echo done"}, "done")
    assert (calls.agent.name, calls.final_metrics.total_prompt_tokens) == ("claude-code", 7)
    assert (calls.extra, crashes.extra) == ({"passed": True}, {"passed": False})
    assert [step.source for step in crashes.steps] == ["user", "agent"]
