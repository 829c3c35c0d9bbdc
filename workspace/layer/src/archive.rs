//! Adds the entries of a tar archive to a layer.

use std::io::{self, Read};

use bstr::{ByteSlice, join};
use tar::EntryType;

use crate::{LayerError, LayerWriter, Meta};

impl LayerWriter {
    /// Adds a plain archive's files, directories and links, all owned by `owner` and without
    /// set-id bits. Devices and pipes are left out. Absolute and climbing paths are refused.
    pub fn add_tar(&mut self, tar: impl Read, owner: u32) -> Result<(), LayerError> {
        let mut archive = tar::Archive::new(tar);
        for entry in archive.entries().map_err(LayerError::Archive)? {
            let mut entry = entry.map_err(LayerError::Archive)?;
            let header = entry.header();
            let entry_type = header.entry_type();
            if entry_type.is_pax_global_extensions() {
                continue;
            }
            let meta = Meta {
                mode: (header.mode().map_err(LayerError::Archive)? & 0o1777) as u16,
                uid: owner,
                gid: owner,
                mtime: header.mtime().map_or(0, |seconds| seconds as i64),
                mtime_nanos: 0,
            };
            let path = relative(&entry.path_bytes())?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            match entry_type {
                EntryType::Directory => self.add_dir(&path, meta)?,
                EntryType::Symlink => self.add_symlink(&path, meta, &target)?,
                EntryType::Link => self.add_hard_link(&path, &relative(&target)?)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let size = entry.size();
                    let mut content = (&mut entry).take(size);
                    self.add_file(&path, meta, &mut content)?;
                    if content.limit() > 0 {
                        return Err(LayerError::Archive(io::ErrorKind::UnexpectedEof.into()));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn relative(path: &[u8]) -> Result<Vec<u8>, LayerError> {
    if path.starts_with(b"/") || path.split_str("/").any(|name| name == b"..") {
        return Err(LayerError::bad_entry(path, "the path leads out of the archive"));
    }
    Ok(join("/", path.split_str("/").filter(|name| !matches!(*name, b"" | b"."))))
}
