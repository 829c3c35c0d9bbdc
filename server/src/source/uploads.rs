//! Tar archives that clients have uploaded, and that wait to be imported.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use dynocap_layer::{Digest, TarReader};
use dynocap_workspace::import::{ImportError, MAX_ENTRIES};
use futures::{Stream, TryStreamExt};
use sha2::{Digest as _, Sha256};

use crate::disk_quota::{DiskQuota, DiskReservation};
use crate::error::{Context, Error, Result, blocking};
use crate::home::{Home, Scratch};

const MAX_BYTES: u64 = 64 << 30;
/// The minimum size that an archive, and each of its entries, counts for in a quota.
const BLOCK: u64 = 4096;
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// A received archive, deleted when dropped.
pub struct Archive {
    scratch: Scratch,
    pub digest: Digest,
    quota: DiskQuota,
    reservation: DiskReservation,
}

impl Archive {
    pub async fn receive(
        home: &Home,
        quota: DiskQuota,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Self> {
        let reservation = quota.reservation();
        let scratch = home.scratch()?;
        let path = Self::path(&scratch);
        let mut sink = (File::create(&path).at("create", &path)?, Sha256::new(), path);
        let mut chunks = std::pin::pin!(chunks);
        let mut total = 0;
        while let Some(chunk) = chunks.try_next().await? {
            total += chunk.len() as u64;
            if total > MAX_BYTES {
                let problem = format!("The archive is larger than {} GiB.", MAX_BYTES >> 30);
                return Err(Error::usage(problem, "Leave out build output and other large files."));
            }
            let reservation = reservation.clone();
            sink = blocking(move || {
                reservation.grow_to(total)?;
                let (file, hasher, path) = &mut sink;
                hasher.update(&chunk);
                std::io::Write::write_all(file, &chunk).at("write", path)?;
                Ok(sink)
            })
            .await?;
        }
        let archive =
            Self { scratch, digest: Digest(sink.1.finalize().into()), quota, reservation };
        blocking(move || archive.charge_for_content().map(|()| archive)).await
    }

    /// Grows the reservation to the archive's unpacked size. A small archive can expand greatly,
    /// through sparse files or a large number of entries.
    fn charge_for_content(&self) -> Result<()> {
        if !self.reservation.is_limited() {
            return Ok(());
        }
        let mut tar = TarReader::new(self.open()?.into_inner());
        let (mut bytes, mut count, mut previous) = (BLOCK, 0, PathBuf::new());
        for entry in tar.entries_with_seek().map_err(ImportError::Archive)? {
            let entry = entry.map_err(ImportError::Archive)?;
            let path = entry.path().map_err(ImportError::Archive)?.into_owned();
            // Count parent directories too, because one entry's path can imply two thousand of
            // them.
            let shared = path.iter().zip(&previous).take_while(|(new, old)| new == old).count();
            let made = (path.iter().count() - shared).max(1) as u64;
            bytes =
                bytes.saturating_add(entry.size().div_ceil(BLOCK).max(made).saturating_mul(BLOCK));
            (count, previous) = (count + made, path);
            if count > MAX_ENTRIES {
                return Err(ImportError::TooManyEntries.into());
            }
        }
        Ok(self.reservation.grow_to(bytes)?)
    }

    /// The bytes that the archive counts for in its client's quota. An unpacked copy counts for the
    /// same amount again.
    pub fn charged_bytes(&self) -> u64 {
        self.reservation.bytes()
    }

    /// Reserves space for one unpacked copy. This function blocks.
    pub fn reserve_copy(&self) -> Result<DiskReservation> {
        let copy = self.quota.reservation();
        Ok(copy.grow_to(self.charged_bytes()).map(|()| copy)?)
    }

    fn path(scratch: &Scratch) -> PathBuf {
        scratch.path().join("archive.tar")
    }

    pub fn open(&self) -> Result<BufReader<File>> {
        let path = Self::path(&self.scratch);
        File::open(&path).map(BufReader::new).at("open", &path)
    }
}

#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<HashMap<String, Arc<Archive>>>>);

impl Uploads {
    /// Keeps an archive for `KEPT_FOR`, and returns the upload's id.
    pub fn keep(&self, archive: Archive) -> String {
        let id = format!("upload-{:032x}", rand::random::<u128>());
        self.0.lock().unwrap().insert(id.clone(), Arc::new(archive));
        let (uploads, expired) = (self.clone(), id.clone());
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            uploads.forget(&expired);
        });
        id
    }

    pub fn get(&self, id: &str) -> Result<Arc<Archive>> {
        self.0.lock().unwrap().get(id).cloned().ok_or_else(|| {
            Error::missing(format!("There is no upload {id:?}."), "Upload the archive again.")
        })
    }

    /// Drops every upload, and returns the bytes that the uploads counted for in the quota.
    pub fn clear(&self) -> u64 {
        self.0.lock().unwrap().drain().map(|(_, archive)| archive.charged_bytes()).sum()
    }

    pub fn forget(&self, id: &str) {
        self.0.lock().unwrap().remove(id);
    }
}
