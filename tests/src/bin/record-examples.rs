//! `record-examples DIRECTORY` records the example dynos with the pinned Claude Code, against a
//! scripted model.

use std::{env, fs};

use dynocap_tests::Backend;
use dynocap_tests::agent::{EXAMPLE_SCRIPT, ScriptedModel, pinned, with_fake_harness};

fn main() {
    let examples = env::args_os().nth(1).expect("usage: record-examples DIRECTORY");
    let (env, model) = (with_fake_harness(Backend::CHEAPEST), ScriptedModel::start(EXAMPLE_SCRIPT));
    let run = env.dynobox(["run", ".agents", "--record", "recordings", "--network", "none"]);
    let run =
        run.arg("--harness-path").arg(pinned("claude")).env("ANTHROPIC_BASE_URL", model.url());
    print!("{}", run.dir(fs::canonicalize(examples).expect("a directory")).ok().stdout());
}
