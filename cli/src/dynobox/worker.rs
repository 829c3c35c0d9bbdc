//! `dynobox worker`.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::thread::available_parallelism;

use clap::value_parser;
use dynobox_fleet::{Queue, Worker};
use dynobox_runner::run::site::SandboxOptions;
use dynobox_runner::text::{note, with_hint};
use dynocap_client::Home;
use dynocap_harness::HarnessId;
use strum::VariantArray;

use super::fleet::QueueArgs;
use super::place::NETWORK_HELP;
use super::{CommandError, Outcome};
use crate::options::machine::BackendOption;
use crate::options::network::NetworkOptions;

#[derive(clap::Args)]
#[command(mut_arg("network", |arg| arg.help(NETWORK_HELP)))]
pub struct Args {
    #[command(flatten)]
    queue: QueueArgs,
    /// Run at most this many jobs at once [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    slots: Option<u16>,
    /// Offer these harnesses [default: each that is installed and has its key set]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    harness: Vec<HarnessId>,
    /// A harness's executable, in place of the one on PATH
    #[arg(long, value_name = "ID=PATH", value_parser = for_harness)]
    harness_path: Vec<(HarnessId, PathBuf)>,
    /// A harness's settings file, or a directory of its settings. Every job can read them
    #[arg(long, value_name = "ID=PATH", value_parser = for_harness)]
    harness_config: Vec<(HarnessId, PathBuf)>,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    backend: BackendOption,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let access = self.queue.access().ok_or("Name the queue with --fleet nats://HOST:PORT.")?;
        let sandbox = SandboxOptions {
            backend: self.backend.chosen(),
            network: self.network.spec()?,
            harness_paths: self.harness_path.iter().cloned().collect(),
            harness_configs: self.harness_config.iter().cloned().collect(),
            dynobox: env::current_exe().ok(),
            ..SandboxOptions::default()
        };
        let worker = Worker {
            harnesses: self.offered(&sandbox)?,
            slots: self.slots.map_or(available_parallelism().map_or(1, usize::from), usize::from),
            sandbox,
            home: Home::locate(None)?,
            queue: Queue::connect(&access, note).await?,
        };
        worker.run().await?;
        Ok(true)
    }

    /// Lists the harnesses that this worker offers. A harness that is not ready is an error if an
    /// option names it, and is skipped otherwise.
    fn offered(&self, sandbox: &SandboxOptions) -> Result<Vec<HarnessId>, CommandError> {
        let (mut offered, mut lacking) = (Vec::new(), String::new());
        for id in HarnessId::VARIANTS
            .iter()
            .copied()
            .filter(|id| self.harness.is_empty() || self.harness.contains(id))
        {
            let is_named = self.harness.contains(&id)
                || self
                    .harness_path
                    .iter()
                    .chain(&self.harness_config)
                    .any(|(named, _)| *named == id);
            match sandbox.check_harness(id) {
                Ok(()) => offered.push(id),
                Err(error) if is_named => return Err(error.into()),
                Err(error) => lacking += &format!("\n  {}", with_hint(error)),
            }
        }
        if offered.is_empty() {
            return Err(format!("This host can run no harness.{lacking}").into());
        }
        Ok(offered)
    }
}

fn for_harness(text: &str) -> Result<(HarnessId, PathBuf), Box<dyn Error + Send + Sync>> {
    let (id, path) = text.split_once('=').ok_or("expected ID=PATH")?;
    Ok((id.parse::<HarnessId>()?, path.into()))
}
