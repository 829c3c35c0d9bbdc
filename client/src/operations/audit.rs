//! Reads a sandbox's audit record: the programs that ran, and the project files that they touched.

use bytes::Bytes;
use dynocap_proto::v1::audit_service_client::AuditServiceClient;
use dynocap_proto::{Failure, v1};

use crate::Client;

/// One entry of the record. Its paths, arguments and reasons come from the guest, so they are not
/// safe to print as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEvent {
    /// Counts the sandbox's events from zero, in the order in which they happened.
    pub sequence: u64,
    pub time_unix_nanos: i64,
    pub kind: AuditEventKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AuditEventKind {
    Execution(v1::Execution),
    FileAccess(FileAccess),
    Gap(v1::AuditGap),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileAccess {
    /// The id of the execution that made the access.
    pub execution: u64,
    /// The file's real path, relative to the project.
    pub path: Bytes,
    pub kind: AccessKind,
    /// Whether a write made a file where there was none.
    pub created: bool,
    /// The path from which a written file was renamed or hard-linked.
    pub previous_path: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AccessKind {
    Read,
    Written,
    Removed,
}

impl Client {
    /// Returns the record of a sandbox that was created with `audit`. Everything that happened
    /// before this call is in the record, unless the record has a gap.
    pub async fn audit(&self, sandbox: &str) -> Result<Vec<AuditEvent>, Failure> {
        let request = v1::ReadAuditRequest { sandbox: sandbox.into() };
        let mut service = AuditServiceClient::new(self.channel());
        let mut responses = service.read_audit(request).await?.into_inner();
        let mut events = Vec::new();
        while let Some(response) = responses.message().await? {
            events.extend(response.events.into_iter().map(parse_event));
        }
        Ok(events)
    }
}

/// An event that this build does not know becomes a gap, so that nothing is lost silently.
fn parse_event(event: v1::AuditEvent) -> AuditEvent {
    use v1::audit_event::Event;
    let kind = event.event.and_then(|event| match event {
        Event::Execution(execution) => Some(AuditEventKind::Execution(execution)),
        Event::FileAccess(access) => parse_access(access).map(AuditEventKind::FileAccess),
        Event::Gap(gap) => Some(AuditEventKind::Gap(gap)),
    });
    let kind = kind.unwrap_or_else(|| {
        let reason = "The record has an event that this version of dynocap does not know.".into();
        AuditEventKind::Gap(v1::AuditGap { reason, command: None })
    });
    AuditEvent { sequence: event.sequence, time_unix_nanos: event.time_unix_nanos, kind }
}

fn parse_access(access: v1::FileAccess) -> Option<FileAccess> {
    let kind = match access.kind() {
        v1::AccessKind::Unspecified => return None,
        v1::AccessKind::Read => AccessKind::Read,
        v1::AccessKind::Written => AccessKind::Written,
        v1::AccessKind::Removed => AccessKind::Removed,
    };
    let v1::FileAccess { execution, path, created, previous_path, .. } = access;
    Some(FileAccess { execution, path, kind, created, previous_path })
}
