//! `dynocap extend`.

use crate::context::Context;
use crate::error::Result;
use crate::options;
use crate::output::{done, json, sandbox, time};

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
        context.print(json::Extended::new(&it), || {
            done(format!("{} expires in {}", sandbox::title(&it), time::until(it.expires_at_unix)))
        })
    }
}
