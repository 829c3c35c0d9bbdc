//! The connections that a sandbox was refused, each with the option that would permit it.

use std::collections::BTreeSet;

use console::style;
use dynocap_client::Client;
use dynocap_gateway::HostPattern;
use dynocap_proto::v1::{Connection, Outcome, Protocol, RefusalKind, Sandbox};
use serde_json::{Value, json};

use crate::output::table::aligned;
use crate::output::{safe, warn};

const MAX_SHOWN: usize = 10;

pub struct Refused(BTreeSet<Entry>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    destination: String,
    /// The value for `--allow`, if that option would permit the connection.
    allow: Option<String>,
    reason: String,
}

impl Refused {
    /// Lists the refused connections. An error gives only a warning, so that the user can still
    /// review the work.
    pub async fn list(client: &Client, task: &Sandbox) -> Self {
        let listed = client.list_connections(&task.id).await;
        let connections = listed.map(|list| list.connections).unwrap_or_else(|failure| {
            warn(&format!("Cannot list its connections. {}", failure.message));
            Vec::new()
        });
        let refused = connections.into_iter().filter(|each| each.outcome() == Outcome::Refused);
        Self(refused.map(Entry::of).collect())
    }

    pub fn json(&self) -> Value {
        let entry = |Entry { destination, allow, reason }: &Entry| json!({"destination": destination, "reason": reason, "allow": allow});
        self.0.iter().map(entry).collect()
    }

    pub fn describe(&self) -> Option<String> {
        self.0.first()?;
        let rows = self.0.iter().take(MAX_SHOWN).map(|entry| {
            let remedy = match &entry.allow {
                Some(allow) => style(format!("--allow {}", safe::line(allow))).cyan(),
                None => style(safe::line(&entry.reason)).dim(),
            };
            [safe::line(&entry.destination), remedy.to_string()]
        });
        let heading = style("These connections were refused:").yellow();
        let mut text = format!("{heading}\n{}", aligned("  ", rows.collect()));
        if self.0.len() > MAX_SHOWN {
            text += &format!("\n  and {} more, in `dynocap network`", self.0.len() - MAX_SHOWN);
        }
        Some(text)
    }
}

impl Entry {
    fn of(connection: Connection) -> Self {
        let lacks_rule = matches!(
            connection.refusal(),
            RefusalKind::Host | RefusalKind::Port | RefusalKind::NotLookedUp | RefusalKind::Offline
        );
        let is_udp = connection.protocol() == Protocol::Udp;
        let Connection { host, port, reason, .. } = connection;
        let destination = if port > 0 { format!("{host}:{port}") } else { host };
        // The guest chose the host name, and the user may paste the hint into a shell.
        let is_plain =
            destination.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b));
        let is_valid =
            destination.parse::<HostPattern>().is_ok_and(|p| p.check_reachable().is_ok());
        let allow = (lacks_rule && !is_udp && is_plain && is_valid).then(|| destination.clone());
        Self { destination, allow, reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allow_is_offered_only_where_it_helps_and_is_safe_to_paste() {
        let allow = |host: &str, port, kind: RefusalKind| {
            let refusal = kind.into();
            Entry::of(Connection { host: host.into(), port, refusal, ..Default::default() }).allow
        };
        assert_eq!(allow("a.test", 0, RefusalKind::Host).unwrap(), "a.test");
        assert_eq!(allow("a.test", 22, RefusalKind::Port).unwrap(), "a.test:22");
        assert_eq!(allow("a.test", 443, RefusalKind::Protocol), None);
        assert_eq!(allow("a.test", 443, RefusalKind::PrivateAddress), None);
        for host in ["*.test", "a;b.test", "localhost"] {
            assert_eq!(allow(host, 0, RefusalKind::Host), None);
        }
    }
}
