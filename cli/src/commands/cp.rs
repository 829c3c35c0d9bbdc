//! `dynocap cp`.

use std::ffi::{OsStr, OsString};
use std::future::ready;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use dynocap_client::Client;
use dynocap_proto::v1::copy_in_request::Part;
use dynocap_proto::v1::{CopyInRequest, CopyOutRequest, CopyTarget};
use dynocap_workspace::unpack::{LeftOut, Options, unpack};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::output::{count, print, warn};

const CHUNK: usize = 256 << 10;

/// Copy a file or a directory into or out of a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
As with `cp -r`, a destination that is a directory receives the copy inside it. A relative path in
a task starts from /workspace. What comes out is not trusted: its links are never followed, and
repositories, devices and set-user-id bits are left out.

Examples:
  dynocap cp fixtures/ demo:tests
  dynocap cp demo:coverage/report.html .")]
pub struct Args {
    /// A local path, or NAME:PATH in a sandbox
    source: OsString,
    /// The other of the two
    destination: OsString,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let mut progress = context.progress();
        progress.step(format!("Copying {}", self.source.display()));
        let left_out = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some(target)) => {
                let source = Source::find(self.source.as_ref())?;
                progress.during(copy_in(&context.client().await?, source, target)).await?;
                LeftOut::default()
            }
            (Some(source), None) => {
                let destination = self.destination.clone().into();
                progress.during(copy_out(&context.client().await?, source, destination)).await?
            }
            _ => {
                return Err(Error::usage(
                    "Exactly one of the two paths must be in a sandbox, as NAME:PATH.",
                    "Write a local path that has a colon as ./PATH.",
                ));
            }
        };
        progress.finish();
        warn_of(left_out);
        if context.json {
            let [source, destination] =
                [&self.source, &self.destination].map(|p| p.to_string_lossy());
            print(json!({"source": source, "destination": destination}))?;
        }
        Ok(())
    }
}

/// Parses NAME:PATH. As in `scp`, a slash before the colon makes the path local.
fn in_sandbox(argument: &OsStr) -> Option<CopyTarget> {
    let mut parts = argument.as_bytes().splitn(2, |byte| *byte == b':');
    let (name, path) = (str::from_utf8(parts.next()?).ok()?, parts.next()?);
    let path = Bytes::copy_from_slice(if path.is_empty() { b"." } else { path });
    (!name.is_empty() && !name.contains('/')).then(|| CopyTarget { sandbox: name.into(), path })
}

/// The name for a copy of `path`. Returns `None` for `dir/.`, whose contents go straight into the
/// destination.
fn copy_name(path: &[u8]) -> Option<&OsStr> {
    let last = path.split(|byte| *byte == b'/').rfind(|part| !part.is_empty());
    last.filter(|name| !matches!(*name, b"." | b"..")).map(OsStr::from_bytes)
}

/// A local file or directory, and the name for its copy.
struct Source {
    path: PathBuf,
    name: Option<PathBuf>,
}

impl Source {
    fn find(named: &Path) -> Result<Self> {
        let path = named.canonicalize().map_err(|cause| cannot_read(named, cause))?;
        if !path.is_file() && !path.is_dir() {
            return Err(Error::usage(
                format!("{} is not a file or a directory.", named.display()),
                "To copy a stream, pipe it to `dynocap exec NAME -- sh -c 'cat > PATH'`.",
            ));
        }
        Ok(Self { path, name: copy_name(named.as_os_str().as_bytes()).map(PathBuf::from) })
    }

    fn pack(&self, to: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, to));
        archive.follow_symlinks(false);
        archive.sparse(false);
        let name = self.name.as_deref().unwrap_or(".".as_ref());
        if self.path.is_dir() {
            archive.append_dir_all(name, &self.path)?;
        } else {
            archive.append_path_with_name(&self.path, name)?;
        }
        archive.into_inner()?.flush()
    }
}

fn cannot_read(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("Cannot read {}", path.display()), cause)
}

async fn copy_in(client: &Client, source: Source, mut target: CopyTarget) -> Result {
    if source.name.is_none() {
        // Without `/.`, a directory's only entry would be renamed to a destination that does not
        // exist.
        target.path = [&target.path[..], b"/."].concat().into();
    }
    let (reader, writer) = tokio::io::duplex(CHUNK);
    let writer = SyncIoBridge::new(writer);
    let packing = spawn_blocking(move || match source.pack(writer) {
        // A broken pipe means that the call has ended, and the call's own error gives the cause.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(cannot_read(&source.path, cause))
        }
        _ => Ok(()),
    });
    let chunks = ReaderStream::with_capacity(reader, CHUNK).filter_map(|chunk| ready(chunk.ok()));
    let requests = stream::iter([Part::Target(target)])
        .chain(chunks.map(Part::Tar))
        .map(|part| CopyInRequest { part: Some(part) });
    let packed = async { packing.await.expect("packing does not panic") };
    let copied = async { Ok(client.files().copy_in(requests).await?) };
    tokio::try_join!(biased; packed, copied).map(drop)
}

async fn copy_out(client: &Client, source: CopyTarget, destination: PathBuf) -> Result<LeftOut> {
    // The local name comes from the user's arguments, never from the guest.
    let target = local_target(&destination, copy_name(&source.path));

    let request = CopyOutRequest { sandbox: source.sandbox, path: source.path };
    let chunks = client.files().copy_out(request).await?.into_inner();
    let (chunks, reading) = stream::abortable(chunks);
    let chunks = chunks.map_ok(|response| response.tar).map_err(io::Error::other);
    let archive = SyncIoBridge::new(StreamReader::new(chunks));
    let mut unpacking = spawn_blocking(move || {
        let unpacked = unpack(archive, &target, Options::COPY).map_err(io::Error::from);
        unpacked.map_err(|cause| match cause.downcast::<tonic::Status>() {
            Ok(status) => status.into(),
            Err(cause) => Error::io(format!("Cannot copy to {}", target.display()), cause),
        })
    });
    let unpacked = async { (&mut unpacking).await.expect("unpacking does not panic") };
    let outcome = interruptible(unpacked).await;
    if !unpacking.is_finished() {
        // The extractor then sees a truncated archive, and deletes the unfinished file.
        reading.abort();
        let _ = unpacking.await;
    }
    outcome
}

/// The local path for a copy named `name`. Only links in the user's own `destination` are resolved.
fn local_target(destination: &Path, name: Option<&OsStr>) -> PathBuf {
    let resolved = destination.canonicalize().unwrap_or_else(|_| destination.to_owned());
    match name {
        Some(name) if resolved.is_dir() => resolved.join(name),
        _ => resolved,
    }
}

fn warn_of(left_out: LeftOut) {
    let kinds = [
        (left_out.repositories, "`.git` path", " or the like, whose settings could run code here"),
        (left_out.bare_heads, "`HEAD` file", ", so that Git runs nothing from a bare repository"),
        (left_out.special_files, "special file", ", such as a device or a FIFO"),
    ];
    for (number, what, why) in kinds.into_iter().filter(|(number, ..)| *number > 0) {
        warn(&format!("Left out {}{why}.", count(number, what)));
    }
}
