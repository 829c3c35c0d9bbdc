//! Where a project comes from, brought to a directory that can be imported.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use dynocap_runtime::{RuntimeName, RuntimeSpec};
use dynocap_workspace::import::{self, ImportOptions, Remote, Selection};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::home::{Home, Scratch};
use crate::uploads::Archive;

pub enum Location {
    Directory(PathBuf),
    Upload(Arc<Archive>),
    Git(Remote),
}

pub struct Source {
    pub location: Location,
    pub options: ImportOptions,
    /// Where it was fetched from, by the daemon or the client, without userinfo.
    pub url: Option<String>,
}

/// The files chosen from a source.
pub struct Chosen {
    pub selection: Selection,
    /// The runtime that they call for.
    pub runtime: RuntimeName,
    pub path: Option<BString>,
    pub url: Option<String>,
    /// Holds an upload's or a remote's files until they are imported.
    pub scratch: Scratch,
}

impl Source {
    /// Blocks while it fetches, unpacks and lists.
    pub fn choose(self, home: &Home, abort: &CancellationToken) -> Result<Chosen> {
        let scratch = home.scratch()?;
        let mut directory = scratch.path().join("source");
        let mut path = None;
        match self.location {
            Location::Directory(local) => {
                path = self.url.is_none().then(|| local.as_os_str().as_bytes().into());
                directory = local;
            }
            Location::Upload(archive) => import::unpack_upload(archive.open()?, &directory)?,
            Location::Git(remote) => import::fetch(&remote, &directory, &|| abort.is_cancelled())?,
        }
        let selection = Selection::of(&directory, &self.options)?;
        let runtime = match self.url {
            Some(_) => RuntimeSpec::default().name,
            None => dynocap_runtime::detect(|name| selection.paths().any(|path| path == name)),
        };
        Ok(Chosen { selection, runtime, path, url: self.url, scratch })
    }
}
