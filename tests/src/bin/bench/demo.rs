//! The demo's replayed job, beside the same job in the last release, and beside the least that Claude
//! Code itself needs for the same work.

use std::ffi::OsStr;
use std::path::Path;

use dynocap_tests::agent::{EXAMPLE_SCRIPT, ScriptedModel, pinned, with_fake_harness};
use dynocap_tests::{Backend, Cmd, TestEnv, binary, dev_cache, source};

use crate::report::{Report, Target};
use crate::samples::Samples;

const DYNO: &str = ".agents/skills/release/dynos/retry.dyno.yaml";
const MODEL_PORT: &str = "8765";
/// Stages the skill and its fixtures, and loads Claude Code's program into memory.
const PREPARE: &str = r#"
mkdir -p ~/job/.claude/skills ~/.local/bin; cd ~/job
cp -R /tmp/release .claude/skills; cp /tmp/release/dynos/fixtures/* .
printf '#!/bin/sh\ntest -e ~/tried || ! touch ~/tried\n' > ~/.local/bin/publish
chmod +x ~/.local/bin/publish; /tmp/claude --version"#;
const WORK: &str = "cd ~/job
export ANTHROPIC_API_KEY=dummy CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
/tmp/claude -p --verbose --output-format stream-json --permission-mode bypassPermissions \
    'Use the release skill to release 1.1.0.' < /dev/null
grep -qx 1.1.0 VERSION";

/// Copies the examples of a checkout, and returns the command that replays the demo's job in them.
fn replay(env: &TestEnv, checkout: &Path, dynobox: impl AsRef<OsStr>) -> Cmd {
    env.command("cp").arg("-R").arg(checkout.join("examples")).arg(env.root()).ok();
    let run = env.command(dynobox).dir(env.root().join("examples"));
    let run = run.args(["run", DYNO, "--replay", "recordings", "--harness-path"]);
    run.arg(pinned("claude").canonicalize().unwrap())
}

/// The floor is the harness's run alone: its sandbox is up and prepared, and has no audit, no mocks
/// and no replay. Its model gives the answers from which the recording was made.
pub fn replayed_job(report: &mut Report) {
    let (env, model) = (with_fake_harness(Backend::Vm), ScriptedModel::start(EXAMPLE_SCRIPT));
    let claude = pinned("claude").canonicalize().unwrap();
    let job = || replay(&env, &source("."), binary("dynobox")).ok().elapsed;

    let release = dev_cache().join("release-0.2.0");
    let dynobox = release.join("target/release/dynobox");
    assert!(dynobox.exists(), "the last release is not built: run `make released-programs`");
    let mut earlier = with_fake_harness(Backend::Vm);
    earlier.set("DYNOCAP_CACHE", release.join("cache"));
    let released_job = || replay(&earlier, &release, &dynobox).ok().elapsed;
    let (ours, released) = Samples::side_by_side(3, job, released_job);
    let label = "The demo's replayed Claude Code job";
    report.compare((label, &ours), ("the same in version 0.2.0", &released), Target::Within(0.5));
    drop(earlier);

    let floor = || {
        env.dynocap("run --name t --runtime node:24 --cpus 2 --memory 2048".split(' ')).ok();
        env.dynocap(["cp"]).arg(&claude).arg("t:/tmp/claude").ok();
        env.dynocap(["cp", "examples/.agents/skills/release", "t:/tmp/release"]).ok();
        env.sh("t", PREPARE);
        let ports = format!("{}:{MODEL_PORT}", model.url().rsplit(':').next().unwrap());
        let mut forward = env.dynocap(["forward", "t", "--json", "--reverse", &ports]).spawn();
        forward.expect("\n");
        let url = format!("ANTHROPIC_BASE_URL=http://127.0.0.1:{MODEL_PORT}");
        let elapsed = env.exec("t", ["env", &url, "sh", "-ec", WORK]).ok().elapsed;
        env.dynocap(["rm", "t", "--force"]).ok();
        elapsed
    };
    let floor = Samples::of(3, floor);
    let share = format!("{floor}, or {:.2} of the job in 0.2.0", floor.over(&released));
    report.figure("  the floor: Claude Code alone, in a warm sandbox", share);
}
