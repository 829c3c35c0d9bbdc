//! `dynocap version`.

use std::env::consts::ARCH;

use dynocap_machine::BackendKind;

use crate::context::Context;
use crate::error::Result;
use crate::output::table::fields;
use crate::output::{json, safe};

/// Print the version, and whether this host can run virtual machines
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dynocap version\n  dynocap version --json")]
pub struct Args {}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let kind = BackendKind::host_default();
        let (guest_arch, virtualization_available, host_version) = match context.host()? {
            None => {
                let backend = dynocap_machine::backend(kind, context.home()?.cache());
                (ARCH.to_owned(), backend.is_ok(), None)
            }
            Some(_) => {
                let daemon = context.client().await?.get_daemon().await?;
                let has_backend = daemon.remote.is_some_and(|it| it.backend_problem.is_empty());
                (daemon.guest_arch, has_backend, Some(daemon.version))
            }
        };
        let version = env!("CARGO_PKG_VERSION");
        let result = json::Version { version, guest_arch, virtualization_available, host_version };
        context.print(&result, || {
            let support = match (virtualization_available, &result.host_version) {
                (false, _) => "unavailable; `dynocap doctor` says why".to_owned(),
                (true, None) => format!("available, with {kind}"),
                (true, Some(_)) => "available".to_owned(),
            };
            let details = [
                ("Host's version", result.host_version.as_ref().map(safe::line)),
                ("Guests", Some(safe::line(&result.guest_arch))),
                ("Virtualization", Some(support)),
            ];
            format!("dynocap {version}\n{}", fields(details))
        })
    }
}
