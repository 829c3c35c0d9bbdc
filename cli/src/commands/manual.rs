//! `dynocap manual`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::context::Context;
use crate::error::{Error, Result};

/// The directory in which each shell looks for completions, relative to a `share` directory.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/site-functions"),
];

/// Write the man pages and shell completions of all three programs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap manual ~/.local/share")]
pub struct Args {
    /// A `share` directory
    directory: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context, dynocap: clap::Command) -> Result {
        context.refuse_json("manual")?;
        [dynocap, crate::daemon::Args::command(), crate::dynobox::App::command()]
            .into_iter()
            .try_for_each(|program| write(program, &self.directory))
            .map_err(|cause| Error::io(format!("Cannot write {}", self.directory.display()), cause))
    }
}

fn write(mut program: clap::Command, share: &Path) -> io::Result<()> {
    let directory = |path| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    clap_mangen::generate_to(program.clone(), directory("man/man1")?)?;
    let name = program.get_name().to_owned();
    for (shell, path) in COMPLETIONS {
        clap_complete::generate_to(shell, &mut program, &name, directory(path)?)?;
    }
    Ok(())
}
