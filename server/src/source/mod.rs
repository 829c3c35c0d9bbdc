//! The sources of a project. Each source is fetched or unpacked, so that it can be imported.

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
    /// An upload that the client has already imported from `directory`.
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
    /// The URL from which the daemon or the client fetched the project, without userinfo.
    pub url: Option<String>,
}

pub enum Files {
    Selected(Box<Selection>),
    Imported(Box<Imported>),
}

/// A source whose files have been fetched and selected.
pub struct PreparedSource {
    pub files: Files,
    /// The runtime that the files select.
    pub runtime: RuntimeName,
    pub path: Option<BString>,
    pub client_path: Option<BString>,
    pub url: Option<String>,
    /// Holds the files of an upload or a Git remote until they are imported.
    pub scratch: Scratch,
    /// The reservation for `scratch`, which later grows to cover the import.
    pub reservation: DiskReservation,
}

impl Source {
    /// Fetches or unpacks the source, and selects its files. This function blocks.
    pub fn prepare(
        self,
        home: &Home,
        reservation: DiskReservation,
        abort: &CancellationToken,
    ) -> Result<PreparedSource> {
        // Several calls may use the same upload, and each call unpacks its own copy.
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
