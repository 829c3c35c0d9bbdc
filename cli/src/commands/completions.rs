//! `dynocap completions`.

use clap_complete::Shell;

use crate::context::Context;
use crate::error::Result;
use crate::output::streams::Stream;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(dynocap completions bash)
  dynocap completions zsh > ~/.zfunc/_dynocap
  dynocap completions fish > ~/.config/fish/completions/dynocap.fish")]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self, context: &Context, mut program: clap::Command) -> Result {
        context.refuse_json("completions")?;
        // The script is buffered, because the generator panics if a write fails, for example on a
        // closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "dynocap", &mut script);
        Stream::Stdout.write(&script)
    }
}
