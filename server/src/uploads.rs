//! Tar archives that clients have sent, waiting to be imported.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use dynocap_layer::Digest;
use futures::{Stream, TryStreamExt};
use sha2::{Digest as _, Sha256};

use crate::error::{Context, Error, Result, blocking};
use crate::home::{Home, Scratch};

const MAX_BYTES: u64 = 64 << 30;
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// A received archive, deleted when dropped.
pub struct Archive {
    scratch: Scratch,
    pub digest: Digest,
}

impl Archive {
    pub async fn receive(home: &Home, chunks: impl Stream<Item = Result<Bytes>>) -> Result<Self> {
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
            sink = blocking(move || {
                let (file, hasher, path) = &mut sink;
                hasher.update(&chunk);
                std::io::Write::write_all(file, &chunk).at("write", path)?;
                Ok(sink)
            })
            .await?;
        }
        Ok(Self { scratch, digest: Digest(sink.1.finalize().into()) })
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
    /// Returns the upload's id.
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

    pub fn forget(&self, id: &str) {
        self.0.lock().unwrap().remove(id);
    }
}
