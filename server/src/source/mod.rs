//! Where a project comes from, brought to a directory that can be imported.

mod layers;
mod spare_import;
mod uploads;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use dynocap_layer::{EntryKind, GUEST_UID, LayerWriter};
use dynocap_runtime::{RuntimeName, RuntimeSpec};
use dynocap_workspace::Project;
use dynocap_workspace::apply::recover_before_import;
use dynocap_workspace::import::{self, ImportOptions, Imported, Remote, Selection};
use tokio_util::sync::CancellationToken;

pub use self::layers::Layers;
pub use self::spare_import::SpareImport;
pub use self::uploads::{Archive, Uploads};
use crate::disk_quota::DiskReservation;
use crate::error::Result;
use crate::home::{Home, Scratch};

pub enum Location {
    Directory(PathBuf),
    Upload(Arc<Archive>),
    /// An upload that its client has imported already, from `directory`.
    Imported {
        archive: Arc<Archive>,
        project: Project,
        directory: BString,
    },
    Git(Remote),
}

pub struct Source {
    pub location: Location,
    pub options: ImportOptions,
    /// Where it was fetched from, by the daemon or the client, without userinfo.
    pub url: Option<String>,
}

pub enum Files {
    Selected(Box<Selection>),
    Imported(Box<Imported>),
}

/// The files chosen from a source.
pub struct PreparedSource {
    pub files: Files,
    /// The runtime that they call for.
    pub runtime: RuntimeName,
    pub path: Option<BString>,
    pub client_path: Option<BString>,
    pub url: Option<String>,
    /// Holds an upload's or a remote's files until they are imported.
    pub scratch: Scratch,
    /// Covers `scratch`, and grows to cover the import.
    pub reservation: DiskReservation,
}

impl Source {
    /// Blocks while it fetches, unpacks and lists.
    pub fn prepare(
        self,
        home: &Home,
        reservation: DiskReservation,
        abort: &CancellationToken,
    ) -> Result<PreparedSource> {
        // Any number of calls may name one upload, and each unpacks it.
        if let Location::Upload(archive) | Location::Imported { archive, .. } = &self.location {
            reservation.grow_to(archive.charged_bytes())?;
        }
        let scratch = home.scratch()?;
        let directory = scratch.path().join("source");
        let select = |from: &Path| Selection::of(from, &self.options).map(Box::new);
        let (mut path, mut client_path) = (None, None);
        let files = match self.location {
            Location::Directory(local) => {
                if self.url.is_none() {
                    let recovered =
                        recover_before_import(home.root(), &local, &|| abort.is_cancelled())?;
                    recovered.iter().for_each(|recovered| tracing::warn!("{recovered}"));
                }
                path = self.url.is_none().then(|| local.as_os_str().as_bytes().into());
                Files::Selected(select(&local)?)
            }
            Location::Upload(archive) => {
                import::unpack_upload(archive.open()?, &directory)?;
                Files::Selected(select(&directory)?)
            }
            Location::Git(remote) => {
                reservation.watch(&[scratch.path()], |is_full| {
                    Ok(import::fetch(&remote, &directory, &|| abort.is_cancelled() || is_full())?)
                })?;
                Files::Selected(select(&directory)?)
            }
            Location::Imported { archive, project, directory: origin } => {
                client_path = Some(origin).filter(|it| !it.is_empty() && self.url.is_none());
                let mut writer = LayerWriter::create(&scratch.path().join("layer"))?;
                writer.add_tar(archive.open()?, GUEST_UID)?;
                let (layer, (warnings, stamps)) = (writer.finish()?, Default::default());
                Files::Imported(Box::new(Imported { layer, project, warnings, stamps }))
            }
        };
        let runtime = match self.url {
            Some(_) => RuntimeSpec::default().name,
            None => dynocap_runtime::detect(|name| files.has(name)),
        };
        Ok(PreparedSource {
            files,
            runtime,
            path,
            client_path,
            url: self.url,
            scratch,
            reservation,
        })
    }
}

impl Files {
    /// Whether there is a file or link at this path.
    fn has(&self, name: &str) -> bool {
        match self {
            Self::Selected(selection) => selection.paths().any(|path| path == name),
            Self::Imported(imported) => {
                let entry = imported.layer.get(name.as_bytes());
                entry.is_ok_and(|entry| entry.is_some_and(|entry| entry.kind != EntryKind::Dir))
            }
        }
    }
}
