//! `dynocap inspect`.

use dynocap_proto::v1::{Kind, Sandbox};
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::Result;
use crate::output::table::fields;
use crate::output::{lossy, safe, sandbox, time};

/// Show everything that is known about a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap inspect demo
  dynocap inspect task-8f92b7c1 --json")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let found = context.client().await?.inspect(&self.name).await?;
        context.print(to_json(&found), || describe(&found))
    }
}

fn patch_path(it: &Sandbox) -> Option<String> {
    sandbox::result_directory(it).map(|directory| directory + "/changes.patch")
}

fn to_json(it: &Sandbox) -> Value {
    json!({
        "id": it.id,
        "name": it.name,
        "kind": sandbox::kind(it),
        "taskPhase": (it.kind() == Kind::Task).then(|| sandbox::phase(it)),
        "sandboxPhase": if sandbox::has_machine(it) { sandbox::phase(it) } else { "stopped" },
        "runtime": it.runtime,
        "runtimeDigest": it.runtime_digest,
        "network": sandbox::network(it),
        "createdAtUnix": it.created_at_unix,
        "sandboxExpiresAtUnix": it.expires_at_unix,
        "resultExpiresAtUnix": it.result_expires_at_unix,
        "resultDirectory": sandbox::result_directory(it),
        "patchPath": patch_path(it),
        "appliedAtUnix": it.applied_at_unix,
        "sourcePath": it.source_path.as_deref().map(lossy),
        "sourceUrl": it.source_url,
        "sourceRevision": it.source_revision,
        "backend": sandbox::backend(it),
        "accelerator": it.accelerator,
        "cpus": it.size.map(|size| size.cpus),
        "memoryMib": it.size.map(|size| size.memory_mib),
        "diskGib": it.size.map(|size| size.disk_gib),
        "stopReason": it.stop_reason,
        "caveats": it.caveats,
    })
}

fn describe(it: &Sandbox) -> String {
    let backend = sandbox::backend(it).map(|backend| match it.accelerator.as_str() {
        "" | "none" => backend.to_owned(),
        accelerator => format!("{backend} ({})", safe::line(accelerator)),
    });
    let details = [
        ("Kind", Some(sandbox::kind(it).to_owned())),
        ("Phase", Some(sandbox::coloured_phase(it))),
        ("Reason", it.stop_reason.as_ref().map(safe::text)),
        ("Source", sandbox::source(it)),
        ("Runtime", Some(safe::line(format!("{} ({:.19})", it.runtime, it.runtime_digest)))),
        ("Network", sandbox::network(it).map(String::from)),
        ("Machine", sandbox::size(it)),
        ("Backend", backend),
        ("Created", Some(time::ago(it.created_at_unix))),
        ("Expires", sandbox::deadline(it).map(|end| format!("in {}", time::until(end)))),
        ("Kept for", it.result_expires_at_unix.map(time::until)),
        ("Result", it.result_directory.as_ref().map(safe::line)),
        ("Patch", patch_path(it).map(safe::line)),
        ("Applied", it.applied_at_unix.map(time::ago)),
    ];
    let caveats = it.caveats.iter().map(|caveat| ("Caveat", Some(safe::line(caveat))));
    format!("{}\n{}", sandbox::title(it), fields(details.into_iter().chain(caveats)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::hostile;

    #[test]
    fn text_from_a_host_stays_text() {
        hostile::assert_is_text(&describe(&hostile::sandbox()));
    }
}
