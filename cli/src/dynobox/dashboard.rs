//! `dynobox dashboard`, and the commands of its operator.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use dynobox_dashboard::{Email, Store, serve, sign_in_link};
use dynobox_runner::report::upload::{DEFAULT_ADDRESS, describe_git};
use dynobox_runner::text::note;
use dynobox_runner::token;
use tokio::net::TcpListener;
use url::Url;

use super::{CommandError, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Where people reach the dashboard, if not at that address: a TLS proxy, say
    #[arg(long, value_name = "URL", value_parser = origin)]
    url: Option<Url>,
    /// Who the first sign-in link is for [default: Git's user.email, else owner@localhost]
    #[arg(long, value_name = "EMAIL")]
    email: Option<Email>,
    /// The SQLite file [default: ~/.dynobox/dashboard.db]
    #[arg(long, value_name = "FILE", global = true)]
    database: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a one-time sign-in link, for a new person or a known one
    Invite { email: Email },
    /// List who may sign in
    People,
    /// End a person's sign-ins and tokens; their runs stay
    Remove { email: Email },
    /// Delete a saved run for good, whoever saved it
    Delete {
        /// The run's number, as in #12
        run: i64,
    },
}

impl Args {
    pub(super) async fn run(mut self) -> Outcome {
        let Some(command) = self.command.take() else { return self.serve().await };
        let path = self.database()?;
        let unused = || {
            let path = path.display();
            format!(
                "{path} holds no dashboard. Start `dynobox dashboard` first, or give --database."
            )
        };
        if !path.exists() {
            return Err(unused().into());
        }
        let store = self.open()?;
        let lines = match command {
            Command::Invite { email } => {
                let url = store.url().await?.ok_or_else(unused)?;
                vec![invitation(&store, &url, email).await?]
            }
            Command::People => (store.people().await?.iter())
                .map(|(email, has_signed_in)| {
                    format!("{email}{}", if *has_signed_in { "" } else { " (invited)" })
                })
                .collect(),
            Command::Remove { email } if store.remove(email.clone()).await? => {
                vec![format!("Removed {email}")]
            }
            Command::Remove { email } => {
                return Err(format!("{email} is not here. See `dynobox dashboard people`.").into());
            }
            Command::Delete { run } if store.delete_run(run).await? => {
                vec![format!("Deleted run {run}")]
            }
            Command::Delete { run } => {
                return Err(
                    format!("There is no run {run}. The Runs page has each run's number.").into()
                );
            }
        };
        lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
        Ok(true)
    }

    async fn serve(self) -> Outcome {
        let address = self.listen;
        if address.ip().is_unspecified() && self.url.is_none() {
            return Err(format!("With --listen {address}, give the --url for links to use.").into());
        }
        let listener = TcpListener::bind(address).await.map_err(|error| {
            format!("Cannot listen on {address}: {error}. --listen chooses another address.")
        })?;
        let address = listener.local_addr()?;
        let url = self.url.clone().map_or_else(|| origin(&format!("http://{address}")), Ok)?;
        if !address.ip().is_loopback() && url.scheme() != "https" {
            note(
                "warning: sign-ins and tokens will cross the network unencrypted. Put a TLS proxy in front, and give its --url.",
            );
        }
        let store = self.open()?;
        store.set_url(url.to_string()).await?;
        let people = store.people().await?;
        let advice = if people.iter().any(|(_, has_signed_in)| *has_signed_in) {
            "For a sign-in link: dynobox dashboard invite EMAIL".into()
        } else {
            let invited = people.into_iter().next().map(|(email, _)| email);
            let email = match self.email.or(invited).or(git_email().await) {
                Some(email) => email,
                None => "owner@localhost".parse()?,
            };
            invitation(&store, url.as_str(), email).await?
        };
        writeln!(io::stdout(), "Listening on http://{address}\n{advice}")?;
        serve(listener, store, url).await?;
        Ok(true)
    }

    fn database(&self) -> io::Result<PathBuf> {
        self.database.clone().map_or_else(|| Ok(token::directory()?.join("dashboard.db")), Ok)
    }

    fn open(&self) -> Result<Store, CommandError> {
        let path = self.database()?;
        Ok(Store::open(&path)
            .map_err(|error| format!("Cannot open {}: {error}.", path.display()))?)
    }
}

async fn invitation(store: &Store, url: &str, email: Email) -> Result<String, CommandError> {
    let link = sign_in_link(url, &store.invite(email.clone()).await?);
    Ok(format!("This link signs {email} in, once, within 24 hours:\n{link}"))
}

async fn git_email() -> Option<Email> {
    describe_git().await?.user_email?.parse().ok()
}

fn origin(text: &str) -> Result<Url, &'static str> {
    let is_bare = |url: &Url| url.as_str() == url.origin().ascii_serialization() + "/";
    (Url::parse(text).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https") && is_bare(url))
        .ok_or("expected a URL without a path, such as https://dynobox.example.com")
}
