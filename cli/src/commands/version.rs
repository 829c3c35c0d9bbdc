//! `dynocap version`.

use std::env::consts::ARCH;

use dynocap_machine::BackendKind;
use serde_json::json;

use crate::context::Context;
use crate::error::Result;
use crate::output::table::fields;

/// Print the version, and whether this host can run virtual machines
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dynocap version\n  dynocap version --json")]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Result {
        let version = env!("CARGO_PKG_VERSION");
        let kind = BackendKind::host_default();
        let available = dynocap_machine::backend(kind, context.home()?.cache()).is_ok();
        let json =
            json!({"version": version, "guestArch": ARCH, "virtualizationAvailable": available});
        context.print(json, || {
            let support = match available {
                true => format!("available, with {kind}"),
                false => "unavailable; `dynocap doctor` says why".to_owned(),
            };
            let details = [("Guests", Some(ARCH.to_owned())), ("Virtualization", Some(support))];
            format!("dynocap {version}\n{}", fields(details))
        })
    }
}
