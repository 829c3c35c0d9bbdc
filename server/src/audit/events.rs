//! Converts a guest's events to the API's, which are also the stored form, because the API never
//! changes incompatibly. An event that makes no sense becomes a gap.

use dynocap_guest_protocol::{self as wire, audit_event::Event as GuestEvent};
use dynocap_proto::v1::audit_event::Event;
use dynocap_proto::v1::{AccessKind, AuditEvent, AuditGap, Execution, FileAccess};
use prost::Message;

use crate::guest::quote;

/// An honest guest's events are at most a little over 1 MiB.
pub const MAX_EVENT_BYTES: usize = 2 << 20;

pub fn gap(reason: &str, command: Option<u32>) -> Event {
    Event::Gap(AuditGap { reason: reason.to_owned(), command })
}

pub fn at(time_unix_nanos: i64, event: Event) -> AuditEvent {
    AuditEvent { sequence: 0, time_unix_nanos, event: Some(event) }
}

pub fn from_guest(event: wire::AuditEvent) -> impl Iterator<Item = AuditEvent> {
    let time = event.unix_nanos;
    let is_too_large = event.encoded_len() > MAX_EVENT_BYTES / 4 * 3;
    let mut follower = None;
    let converted = event.event.filter(|_| !is_too_large).and_then(|event| match event {
        GuestEvent::Execution(execution) => {
            const CUT: &str = "A program had over 1 MiB of arguments, and the rest are left out.";
            follower = execution.argv_is_cut.then(|| gap(CUT, Some(execution.command)));
            Some(Event::Execution(convert_execution(execution)))
        }
        GuestEvent::FileAccess(access) => convert_access(access).map(Event::FileAccess),
        GuestEvent::Gap(it) => Some(gap(&quote(it.reason.as_bytes()), Some(it.command))),
    });
    let converted = converted.unwrap_or_else(|| gap("The sandbox sent an invalid event.", None));
    [converted].into_iter().chain(follower).map(move |event| at(time, event))
}

fn convert_execution(execution: wire::Execution) -> Execution {
    let wire::Execution {
        id, parent, command, program, invoked_as, argv, cwd, interpreter, ..
    } = execution;
    Execution { id, parent, command, program, invoked_as, argv, cwd, interpreter }
}

fn convert_access(access: wire::FileAccess) -> Option<FileAccess> {
    let kind = match access.kind() {
        wire::AccessKind::Unspecified => return None,
        wire::AccessKind::Read => AccessKind::Read,
        wire::AccessKind::Written => AccessKind::Written,
        wire::AccessKind::Removed => AccessKind::Removed,
    };
    let wire::FileAccess { execution, path, created, previous_path, .. } = access;
    Some(FileAccess { execution, path, kind: kind.into(), created, previous_path })
}
