//! `dynocap extend`.

use dynocap_proto::v1::ExtendSandboxRequest;
use serde_json::json;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::options;
use crate::output::{done, sandbox, time};

/// Give a running sandbox more time
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dynocap extend demo --ttl 7200")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    /// It lives at least this long from now, 30 to 86400
    #[arg(long, value_name = "SECONDS", value_parser = options::ttl())]
    ttl: u32,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let request = ExtendSandboxRequest { sandbox: self.name, ttl_seconds: self.ttl };
        let extended = context.client().await?.sandboxes().extend_sandbox(request).await?;
        let it = extended.into_inner().sandbox.ok_or_else(Error::incomplete)?;
        let end = it.expires_at_unix;
        context.print(json!({"id": it.id, "name": it.name, "sandboxExpiresAtUnix": end}), || {
            done(format!("{} expires in {}", sandbox::title(&it), time::until(end)))
        })
    }
}
