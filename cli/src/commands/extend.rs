//! `dynocap extend`.

use serde_json::json;

use crate::context::Context;
use crate::error::Result;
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
        let it = context.client().await?.extend_sandbox(&self.name, self.ttl).await?;
        let end = it.expires_at_unix;
        context.print(json!({"id": it.id, "name": it.name, "sandboxExpiresAtUnix": end}), || {
            done(format!("{} expires in {}", sandbox::title(&it), time::until(end)))
        })
    }
}
