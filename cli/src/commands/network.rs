//! `dynocap network`.

use console::style;
use dynocap_proto::v1::{Connection, ListConnectionsResponse, NetworkMode, Outcome};
use indicatif::HumanBytes;

use crate::context::Context;
use crate::error::Result;
use crate::options::network::Mode;
use crate::output::sandbox::{network_mode, outcome, protocol};
use crate::output::table::{fields, table};
use crate::output::{count, done, json, safe, time};

/// List a sandbox's connections, allowed and refused, or change its network mode
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap network demo               See what it reached, and what it was refused
  dynocap network demo --set none    Cut it off once its packages are installed")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    /// Change the mode now. A stricter one closes the connections that are open
    #[arg(long, value_name = "MODE")]
    set: Option<Mode>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client().await?;
        if let Some(mode) = self.set.map(NetworkMode::from) {
            client.set_network_mode(&self.name, mode).await?;
            let mode = network_mode(mode).unwrap_or_default();
            return context.print(json::NetworkSet { network: mode }, || {
                done(format!("The network of {} is now {mode}", safe::line(&self.name)))
            });
        }
        let list = client.list_connections(&self.name).await?;
        context.print(json::Connections::new(&list), || as_text(&list))
    }
}

fn as_text(list: &ListConnectionsResponse) -> String {
    let is_filtered = list.mode() == NetworkMode::Filtered;
    let summary = fields([
        ("Network", network_mode(list.mode()).map(String::from)),
        ("Allowed", is_filtered.then(|| safe::line(list.allow.join(", ")))),
        ("Not shown", (list.omitted > 0).then(|| count(list.omitted, "older connection"))),
    ]);
    if list.connections.is_empty() {
        return format!("{summary}\n\nNo connections yet.");
    }
    let header = ["STARTED", "PROTOCOL", "DESTINATION", "OUTCOME", "SENT", "RECEIVED", "NOTE"];
    format!("{summary}\n\n{}", table(header, list.connections.iter().map(row)))
}

fn row(connection: &Connection) -> [String; 7] {
    let port = if connection.port > 0 { format!(":{}", connection.port) } else { String::new() };
    let verdict = style(outcome(connection));
    let verdict = match connection.outcome() {
        Outcome::Allowed => verdict.green(),
        Outcome::Refused => verdict.red(),
        _ => verdict.yellow(),
    };
    let bytes = |count| if count > 0 { HumanBytes(count).to_string() } else { "-".to_owned() };
    let notes = [
        (!connection.reason.is_empty()).then_some(connection.reason.as_str()),
        connection.intercepted.then_some("intercepted"),
        connection.open.then_some("open"),
    ];
    [
        time::ago(connection.started_at_unix),
        protocol(connection).to_owned(),
        safe::line(&connection.host) + &port,
        verdict.to_string(),
        bytes(connection.sent_bytes),
        bytes(connection.received_bytes),
        safe::line(Vec::from_iter(notes.into_iter().flatten()).join("; ")),
    ]
}
