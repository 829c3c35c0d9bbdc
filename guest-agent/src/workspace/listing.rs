//! Gathers directory listings into responses of bounded size.

use std::{io, mem};

use dynocap_guest_protocol::{Entry, EntryKind, ListChangesResponse, Listing};
use rustix::fs::{FileType, Stat};

use super::BATCH_BYTES;
use crate::directory::{Directory, kind};
use crate::reply::Sender;

pub struct Listings<'a> {
    sender: &'a Sender<ListChangesResponse>,
    done: Vec<Listing>,
    current: Option<Listing>,
    bytes: usize,
}

impl<'a> Listings<'a> {
    pub fn new(sender: &'a Sender<ListChangesResponse>) -> Self {
        Self { sender, done: Vec::new(), current: None, bytes: 0 }
    }

    /// Begins the next directory's listing. `complete` says that the listing will name every entry,
    /// and not only the changed entries.
    pub fn begin(&mut self, complete: bool) -> io::Result<()> {
        let directory = self.current.as_ref().map_or(0, |previous| previous.directory + 1);
        self.done.extend(self.current.replace(Listing { directory, complete, entries: vec![] }));
        self.grow(16)
    }

    /// Adds a complete listing of `directory` as the next listing.
    pub fn add_directory(&mut self, directory: &Directory) -> io::Result<()> {
        self.begin(true)?;
        for entry in directory.entries()? {
            let (name, stat) = entry?;
            self.add_existing(directory, name, &stat)?;
        }
        Ok(())
    }

    pub fn add_existing(
        &mut self,
        parent: &Directory,
        name: Vec<u8>,
        stat: &Stat,
    ) -> io::Result<()> {
        let mut entry = Entry::default();
        match kind(stat) {
            FileType::RegularFile => {
                entry.set_kind(EntryKind::File);
                entry.executable = stat.st_mode & 0o100 != 0;
                entry.size = stat.st_size as u64;
            }
            FileType::Directory => entry.set_kind(EntryKind::Directory),
            FileType::Symlink => {
                // A running command has just replaced the symlink. A later listing will show the
                // new entry.
                let Some(target) = parent.link_target(&name)? else { return Ok(()) };
                entry.set_kind(EntryKind::Symlink);
                entry.link_target = target.into();
            }
            _ => {}
        }
        self.add(Entry { name: name.into(), ..entry })
    }

    pub fn add_deleted(&mut self, name: Vec<u8>) -> io::Result<()> {
        self.add(Entry { name: name.into(), kind: EntryKind::Deleted.into(), ..Entry::default() })
    }

    /// Sends the listings gathered so far. The current listing can continue afterwards.
    pub fn flush(&mut self) -> io::Result<()> {
        if let Some(current) = &mut self.current {
            self.done.push(Listing { entries: mem::take(&mut current.entries), ..*current });
        }
        self.bytes = 0;
        self.sender.send(ListChangesResponse { listings: mem::take(&mut self.done) })
    }

    fn add(&mut self, entry: Entry) -> io::Result<()> {
        let bytes = entry.name.len() + entry.link_target.len() + 24;
        self.current.get_or_insert_default().entries.push(entry);
        self.grow(bytes)
    }

    fn grow(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes += bytes;
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }
}
