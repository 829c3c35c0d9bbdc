//! `record-examples DIRECTORY` records the examples with the pinned Claude Code, against a
//! scripted model.

use std::{env, fs};

use dynocap_tests::Backend;
use dynocap_tests::agent::{
    EXAMPLE_SCRIPT, EXAMPLE_SKILL_RUN, ScriptedModel, example_skill_step, pinned, with_fake_harness,
};

fn main() {
    let examples = env::args_os().nth(1).expect("usage: record-examples DIRECTORY");
    let examples = fs::canonicalize(examples).expect("a directory");
    let env = with_fake_harness(Backend::CHEAPEST);
    for (arguments, model) in [
        (&["run", ".agents"][..], ScriptedModel::start(EXAMPLE_SCRIPT)),
        (&EXAMPLE_SKILL_RUN, ScriptedModel::deciding(example_skill_step)),
    ] {
        let run = env.dynobox(arguments).args(["--record", "recordings", "--network", "none"]);
        let run = run.arg("--harness-path").arg(pinned("claude"));
        print!("{}", run.env("ANTHROPIC_BASE_URL", model.url()).dir(&examples).ok().stdout());
    }
}
