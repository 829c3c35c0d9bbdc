//! Recovers a result's changes from its patch, and checks them against the recorded hashes.
//!
//! The result's `files/` is not used, because a case-insensitive disk may not hold all of those
//! files.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use dynocap_layer::Layer;

use crate::export::patch::PatchReader;
use crate::export::result::read_entries;
use crate::export::spool::{BUFFER, Spool};
use crate::export::{Change, Mode, PATCH_FILE, Version};

pub fn changes(result: &Path, baseline: &Layer, spool: &mut Spool) -> io::Result<Vec<Change>> {
    let patch = BufReader::with_capacity(BUFFER, File::open(result.join(PATCH_FILE))?);
    let mut reader = PatchReader::new(patch, baseline)?;
    let mut changes: Vec<Change> = Vec::new();
    while let Some(step) = reader.step(spool)? {
        let (old_path, before) = step.old.unzip();
        let (new_path, mode) = step.new.unzip();
        let after = mode.map(|mode| keep(spool, mode)).transpose()?;
        let Some(path) = new_path.or(old_path.clone()) else { continue };
        match changes.last_mut() {
            // A patch records a change of file type as a deletion followed by an addition.
            Some(last) if last.path == path => last.after = after,
            _ => {
                let from = old_path.filter(|old| *old != path);
                changes.push(Change { path, from, before, after });
            }
        }
    }
    let entries = read_entries(result)?;
    if entries.len() != changes.len() || !entries.iter().zip(&changes).all(|(r, c)| r.describes(c))
    {
        return Err(io::Error::other("changes.patch does not match the hashes in changes.json"));
    }
    Ok(changes)
}

fn keep(spool: &mut Spool, mode: Mode) -> io::Result<Version> {
    let kept = spool.keep(mode);
    Ok(if mode == Mode::Symlink { Version::link(spool.load(&kept)?.into()) } else { kept })
}
