//! Copies files in and out with a user's rights, as a tar archive or as one file's content.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dynocap_guest_protocol::copy_in_request::Part;
use dynocap_guest_protocol::{CopyInRequest, CopyOutResponse, CopyTarget};
use futures::StreamExt;
use tar::{Archive, Builder, Header};
use tokio::sync::oneshot;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tonic::Streaming;

use crate::error::ErrorContext;
use crate::reply::Sender;
use crate::user::Users;

/// Serves a CopyIn call: puts the data at the path that the first message gives.
pub async fn receive(users: Arc<Users>, mut parts: Streaming<CopyInRequest>) -> io::Result<()> {
    let Ok(Some(CopyInRequest { part: Some(Part::Target(target)) })) = parts.message().await else {
        return Err(invalid("the call must begin with a target"));
    };
    let chunks = parts.map(|request| match request.map_err(io::Error::other)?.part {
        Some(Part::Data(chunk)) => Ok(chunk),
        _ => Err(invalid("only data may follow the target")),
    });
    let user = users.find(&target.user)?;
    let mut data = SyncIoBridge::new(StreamReader::new(chunks));
    let (done, outcome) = oneshot::channel();
    // The thread gives up its privileges permanently, so it must not come from a thread pool.
    std::thread::Builder::new().spawn(move || {
        let path = absolute(&target.path);
        let mut copy = || {
            users.switch_thread(&user)?;
            if target.is_content {
                return io::copy(&mut data, &mut create(&path)?);
            }
            unpack(&mut data, &path)?;
            io::copy(&mut data, &mut io::sink())
        };
        let _ = done.send(copy().map(drop).context(format_args!("copy to {}", path.display())));
    })?;
    outcome.await.map_err(io::Error::other)?
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    open_regular(File::options().write(true).create(true).truncate(true), path)
}

/// Refuses a FIFO or a device, which could block for ever or never end.
fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(invalid("it is not a regular file")),
    }
}

#[expect(clippy::disallowed_methods, reason = "the archive is the user's, and stays in the guest")]
fn unpack(tar: impl Read, target: &Path) -> io::Result<()> {
    if target.is_dir() {
        return Archive::new(tar).unpack(target);
    }
    // Unpack next to the target and then rename, so the target is replaced whole or not at all.
    let scratch = target.with_file_name(format!(".dynocap-copy-{}", rustix::thread::gettid()));
    fs::create_dir(&scratch)?;
    let outcome = Archive::new(tar).unpack(&scratch).and_then(|()| {
        let mut entries = fs::read_dir(&scratch)?;
        match (entries.next(), entries.next()) {
            (Some(only), None) => fs::rename(only?.path(), target),
            _ => {
                Err(invalid("it is not a directory, so exactly one file or directory must be sent"))
            }
        }
    });
    let _ = fs::remove_dir_all(scratch);
    outcome
}

/// Serves a CopyOut call. The calling thread permanently gets the user's rights.
pub fn send(
    users: &Users,
    target: &CopyTarget,
    sender: &Sender<CopyOutResponse>,
) -> io::Result<()> {
    users.switch_thread(&users.find(&target.user)?)?;
    let (path, mut to) = (absolute(&target.path), sender.writer(|data| CopyOutResponse { data }));
    if !target.is_content {
        return pack(path, to);
    }
    let file = open_regular(File::options().read(true), &path);
    let copied = file.and_then(|mut file| io::copy(&mut file, &mut to));
    copied.context(format_args!("read {}", path.display()))?;
    to.flush()
}

/// Writes `path` as a tar archive. If `path` is a symlink, it is followed. Symlinks below `path` are
/// archived as links.
fn pack(path: PathBuf, to: impl Write) -> io::Result<()> {
    let metadata = path.metadata().or_else(|_| path.symlink_metadata());
    let metadata = metadata.context(format_args!("read {}", path.display()))?;
    let name = match path.file_name() {
        Some(name) => name.into(),
        None => PathBuf::from(path.canonicalize()?.file_name().unwrap_or(OsStr::new("root"))),
    };
    if !is_archivable(&metadata) {
        return Err(invalid(&format!("{} is not a file or a directory", path.display())));
    }
    let mut archive = Builder::new(to);
    let mut pending = vec![(path, name, metadata)];
    while let Some((path, name, metadata)) = pending.pop() {
        let mut visit = || {
            append(&mut archive, &path, &name, &metadata)?;
            if metadata.is_dir() {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    if let Some(metadata) = entry.metadata().ok().filter(is_archivable) {
                        pending.push((entry.path(), name.join(entry.file_name()), metadata));
                    }
                }
            }
            io::Result::Ok(())
        };
        visit().context(format_args!("read {}", path.display()))?;
    }
    archive.into_inner()?.flush()
}

fn is_archivable(metadata: &Metadata) -> bool {
    metadata.is_file() || metadata.is_dir() || metadata.is_symlink()
}

fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)
    } else if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else {
        // The header already gives a size, so pad or cut a file that changes while being read.
        let content = File::open(path)?.chain(io::repeat(0)).take(metadata.len());
        archive.append_data(&mut header, name, content)
    }
}

fn absolute(path: &[u8]) -> PathBuf {
    Path::new("/").join(OsStr::from_bytes(path))
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}
