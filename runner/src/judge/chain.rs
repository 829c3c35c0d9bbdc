//! Describes an observed process by the commands that led to it.

use super::shell;
use crate::evidence::{Audit, Process};
use crate::text::shorten;

const MAX_LINKS: usize = 8;
const MAX_LINK_CHARS: usize = 120;

/// Returns a text such as `npm run ship → sh → git push`. The shell that the harness started for
/// the tool call is left out, unless it is the process itself.
pub fn chain(audit: &Audit, index: usize) -> String {
    let link = |at: usize| {
        let process = &audit.processes[at];
        match shell::script_in(&process.argv) {
            Some(script) if at == index => Some(script),
            Some(_) => process.parent.map(|_| shell::base_name(&process.argv[0]).to_owned()),
            None => Some(command_line(process)),
        }
    };
    let links = audit.lineage(index).filter_map(link);
    let mut links: Vec<_> = links.map(|link| shorten(&link, MAX_LINK_CHARS)).collect();
    if links.len() > MAX_LINKS {
        links.splice(MAX_LINKS - 2..links.len() - 1, ["…".to_owned()]);
    }
    links.reverse();
    links.join(" → ")
}

pub fn command_line(process: &Process) -> String {
    process.argv.join(" ")
}
