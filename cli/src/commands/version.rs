//! `dynocap version`.

use std::env::consts::ARCH;

use dynocap_machine::BackendKind;
use serde_json::json;

use crate::context::Context;
use crate::error::Result;
use crate::output::safe;
use crate::output::table::fields;

/// Print the version, and whether this host can run virtual machines
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dynocap version\n  dynocap version --json")]
pub struct Args {}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let version = env!("CARGO_PKG_VERSION");
        let kind = BackendKind::host_default();
        let (mut arch, mut support, mut daemon) =
            (ARCH.to_owned(), format!("available, with {kind}"), None);
        let available = match context.host()? {
            None => dynocap_machine::backend(kind, context.home()?.cache()).is_ok(),
            Some(_) => {
                let found = context.client().await?.get_daemon().await?;
                (arch, support, daemon) =
                    (found.guest_arch, "available".into(), Some(found.version));
                found.remote.is_some_and(|access| access.backend_problem.is_empty())
            }
        };
        let mut json =
            json!({"version": version, "guestArch": arch, "virtualizationAvailable": available});
        if let Some(version) = &daemon {
            json["hostVersion"] = json!(version);
        }
        context.print(json, || {
            if !available {
                support = "unavailable; `dynocap doctor` says why".to_owned();
            }
            let details = [
                ("Host's version", daemon.map(safe::line)),
                ("Guests", Some(safe::line(arch))),
                ("Virtualization", Some(support)),
            ];
            format!("dynocap {version}\n{}", fields(details))
        })
    }
}
