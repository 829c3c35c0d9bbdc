//! Unpacks the archive of a result, which a host that is not trusted may have written.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// Makes only directories and new files, so no entry can lead a later one elsewhere.
pub fn unpack(tar: impl io::Read, into: &Path) -> io::Result<()> {
    fs::create_dir_all(into)?;
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let name = PathBuf::from(OsStr::from_bytes(&entry.path_bytes()));
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let (path, mode) = (into.join(&name), entry.header().mode()? & 0o755);
        let made = match entry.header().entry_type() {
            _ if !name.components().all(is_inside) => Err(io::ErrorKind::InvalidData.into()),
            tar::EntryType::Directory => fs::create_dir_all(path.components().as_path()),
            tar::EntryType::Regular => (File::options().write(true).create_new(true).mode(mode))
                .open(&path)
                .and_then(|mut file| io::copy(&mut entry, &mut file).map(drop)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        };
        // `files/` is for people, and a disk that folds case cannot hold all of it.
        let clashes = [Errno::EXIST, Errno::NOTDIR, Errno::NOENT, Errno::ILSEQ, Errno::NAMETOOLONG];
        let is_clash = |error: &io::Error| {
            path.starts_with(into.join("files"))
                && Errno::from_io_error(error).is_some_and(|errno| clashes.contains(&errno))
        };
        made.or_else(|error| is_clash(&error).then_some(()).ok_or(error))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(entries: &[(&str, tar::EntryType)]) -> io::Result<tempfile::TempDir> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, entry_type) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*entry_type);
            header.set_mode(0o644);
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty())?;
        }
        let root = tempfile::tempdir()?;
        unpack(&tar.into_inner()?[..], &root.path().join("result")).map(|()| root)
    }

    #[test]
    fn a_result_holds_only_files_and_directories_inside_it() {
        use tar::EntryType::{Directory, Link, Regular, Symlink};
        for entry in [("../a", Regular), ("files/../../a", Regular), ("a", Symlink), ("a", Link)] {
            assert_eq!(unpacked(&[entry]).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
        assert!(unpacked(&[("a", Regular), ("a", Regular)]).is_err());
        let folded =
            [("./", Directory), ("files", Directory), ("files/a", Regular), ("files/a", Regular)];
        assert!(unpacked(&folded).unwrap().path().join("result/files/a").is_file());
    }
}
