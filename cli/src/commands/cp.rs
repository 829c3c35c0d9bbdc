//! `dynocap cp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use dynocap_client::CopySource;
use dynocap_workspace::unpack::LeftOut;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::output::{count, json, print, warn};

/// Copy a file or a directory into or out of a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
As with `cp -r`, a destination that is a directory receives the copy inside it. A relative path in
a task starts from /workspace. What comes out is not trusted: its links are never followed, and
repositories, devices and set-user-id bits are left out.

Examples:
  dynocap cp fixtures/ demo:tests
  dynocap cp demo:coverage/report.html .")]
pub struct Args {
    /// A local path, or NAME:PATH in a sandbox
    source: OsString,
    /// The other of the two
    destination: OsString,
    /// The guest's account whose rights apply, by name or id [default: as for exec]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let mut progress = context.progress();
        progress.step(format!("Copying {}", self.source.display()));
        let user = self.user.as_deref().unwrap_or_default();
        let left_out = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some((sandbox, path))) => {
                let source = CopySource::find(self.source.as_ref())?;
                let client = context.client().await?;
                progress.during(client.copy_in(sandbox, source, path, user)).await?;
                LeftOut::default()
            }
            (Some((sandbox, path)), None) => {
                let client = context.client().await?;
                let copy = client.copy_out(sandbox, path, self.destination.as_ref(), user);
                interruptible(async { Ok(progress.during(copy).await?) }).await?
            }
            _ => {
                return Err(Error::usage(
                    "Exactly one of the two paths must be in a sandbox, as NAME:PATH.",
                    "Write a local path that has a colon as ./PATH.",
                ));
            }
        };
        progress.finish();
        warn_of(left_out);
        if context.json {
            let [source, destination] =
                [&self.source, &self.destination].map(|p| p.to_string_lossy().into_owned());
            print(json::line(&json::Copied { source, destination }))?;
        }
        Ok(())
    }
}

/// Parses NAME:PATH. As in `scp`, a slash before the colon makes the path local.
fn in_sandbox(argument: &OsStr) -> Option<(&str, &[u8])> {
    let mut parts = argument.as_bytes().splitn(2, |byte| *byte == b':');
    let (name, path) = (str::from_utf8(parts.next()?).ok()?, parts.next()?);
    let path = if path.is_empty() { b"." } else { path };
    (!name.is_empty() && !name.contains('/')).then_some((name, path))
}

fn warn_of(left_out: LeftOut) {
    let kinds = [
        (left_out.repositories, "`.git` path", " or the like, whose settings could run code here"),
        (left_out.bare_heads, "`HEAD` file", ", so that Git runs nothing from a bare repository"),
        (left_out.special_files, "special file", ", such as a device or a FIFO"),
    ];
    for (number, what, why) in kinds.into_iter().filter(|(number, ..)| *number > 0) {
        warn(&format!("Left out {}{why}.", count(number, what)));
    }
}
