//! Finds changes in a plain directory, by comparing each entry with a stamp taken at the start.
//!
//! A stamp is an inode number and a change time (ctime). No program can set either value, so an
//! entry whose stamp still matches has not changed since the import.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Stat};

use super::listing::Listings;
use crate::directory::{Directory, components, kind};

/// How long to wait for the file system's clock to tick. This is longer than the coarsest timestamp
/// resolution of any file system.
const TICK_DEADLINE: Duration = Duration::from_secs(3);

/// The imported entries of one directory.
#[derive(Default)]
pub struct Stamps(pub BTreeMap<Vec<u8>, Imported>);

pub enum Imported {
    Directory(Stamps),
    Leaf(Stamp),
}

/// A file's inode number and change time. The default stamp matches no file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    changed_nanos: u64,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let changed_nanos = stat.st_ctime as u64 * 1_000_000_000 + stat.st_ctime_nsec as u64;
        Self { inode: stat.st_ino as u64, changed_nanos }
    }
}

impl Stamps {
    pub fn of(directory: &Directory) -> io::Result<Self> {
        let mut stamps = Self::default();
        for entry in directory.entries()? {
            let (name, stat) = entry?;
            let imported = match subdirectory(directory, &name, &stat)? {
                Some(child) => Imported::Directory(Self::of(&child)?),
                None => Imported::Leaf(Stamp::of(&stat)),
            };
            stamps.0.insert(name, imported);
        }
        Ok(stamps)
    }

    /// Lists the changes in `directory`, which is at `path` relative to the root of these stamps.
    pub fn list(
        &self,
        path: &[u8],
        directory: &Directory,
        listings: &mut Listings,
    ) -> io::Result<()> {
        let mut stamps = self;
        for name in components(path) {
            match stamps.0.get(name) {
                Some(Imported::Directory(below)) => stamps = below,
                _ => return listings.add_directory(directory),
            }
        }
        listings.begin(false)?;
        let mut missing: std::collections::BTreeSet<_> = stamps.0.keys().collect();
        for entry in directory.entries()? {
            let (name, stat) = entry?;
            missing.remove(&name);
            if stamps.entry_differs(directory, &name, &stat)? {
                listings.add_existing(directory, name, &stat)?;
            }
        }
        missing.into_iter().try_for_each(|name| listings.add_deleted(name.clone()))
    }

    fn entry_differs(&self, parent: &Directory, name: &[u8], stat: &Stat) -> io::Result<bool> {
        match (self.0.get(name), subdirectory(parent, name, stat)?) {
            (Some(Imported::Leaf(stamp)), None) => Ok(*stamp != Stamp::of(stat)),
            (Some(Imported::Directory(below)), Some(child)) => below.differ_from(&child),
            _ => Ok(true),
        }
    }

    fn differ_from(&self, directory: &Directory) -> io::Result<bool> {
        let mut count = 0;
        for entry in directory.entries()? {
            let (name, stat) = entry?;
            if self.entry_differs(directory, &name, &stat)? {
                return Ok(true);
            }
            count += 1;
        }
        Ok(count != self.0.len())
    }

    /// Writes the stamps to `path`, and waits until the file system's clock is past every stamp.
    /// Without the wait, an edit in the same clock tick would leave a file's stamp unchanged.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let unfinished = path.with_extension("new");
        let mut writer = BufWriter::new(File::create(&unfinished)?);
        let newest = self.encode(&mut writer)?;
        let file = writer.into_inner()?;
        let start = Instant::now();
        while Stamp::of(&rustix::fs::fstat(&file)?).changed_nanos <= newest
            && start.elapsed() < TICK_DEADLINE
        {
            std::thread::sleep(Duration::from_millis(1));
            file.set_modified(std::time::SystemTime::now())?;
        }
        fs::rename(unfinished, path)
    }

    pub fn load(path: &Path) -> io::Result<Self> {
        Self::decode(&mut BufReader::new(File::open(path)?))
    }

    /// Writes each entry as its name and a NUL, followed by `d` and the subdirectory's entries, or
    /// by `f` and a stamp. An empty name ends a directory. Returns the newest change time.
    fn encode(&self, writer: &mut impl Write) -> io::Result<u64> {
        let mut newest = 0;
        for (name, imported) in &self.0 {
            writer.write_all(name)?;
            newest = newest.max(match imported {
                Imported::Directory(below) => {
                    writer.write_all(b"\0d")?;
                    below.encode(writer)?
                }
                Imported::Leaf(stamp) => {
                    writer.write_all(b"\0f")?;
                    writer.write_all(&stamp.inode.to_le_bytes())?;
                    writer.write_all(&stamp.changed_nanos.to_le_bytes())?;
                    stamp.changed_nanos
                }
            });
        }
        writer.write_all(b"\0")?;
        Ok(newest)
    }

    fn decode(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut stamps = Self::default();
        loop {
            let mut name = Vec::new();
            reader.read_until(0, &mut name)?;
            name.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
            if name.is_empty() {
                return Ok(stamps);
            }
            let imported = match read_array(reader)? {
                [b'd'] => Imported::Directory(Self::decode(reader)?),
                _ => Imported::Leaf(Stamp {
                    inode: u64::from_le_bytes(read_array(reader)?),
                    changed_nanos: u64::from_le_bytes(read_array(reader)?),
                }),
            };
            stamps.0.insert(name, imported);
        }
    }
}

fn subdirectory(parent: &Directory, name: &[u8], stat: &Stat) -> io::Result<Option<Directory>> {
    if kind(stat) == FileType::Directory { parent.child(name) } else { Ok(None) }
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut array = [0; N];
    reader.read_exact(&mut array)?;
    Ok(array)
}
