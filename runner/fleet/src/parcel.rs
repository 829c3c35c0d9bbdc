//! Bytes of any size: in the message if they are few, and else in the object store.

use std::io::{self, Cursor, Seek};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::jetstream::object_store::GetErrorKind;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dynobox_runner::archive::{self, Member};
use dynobox_runner::blocking;
use dynobox_runner::site::job_directory;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::wire::Key;
use crate::{Queue, Result};

const MAX_INLINE_BYTES: u64 = 64 << 10;
/// For what is read into memory.
const MAX_MESSAGE_BYTES: u64 = 1 << 30;
pub const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const STALL_LIMIT: Duration = Duration::from_secs(20);
/// Failures while the server is away do not count: the job's lease bounds that wait.
const TRIES: u32 = 4;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parcel {
    /// In Base64.
    Inline(String),
    /// An object's name.
    Stored(String),
}

/// Packs and opens one job's parcels.
pub struct Parcels {
    queue: Queue,
    prefix: String,
    /// The job's objects that have passed through here.
    stored: Mutex<Vec<String>>,
}

impl Parcels {
    pub fn new(queue: &Queue, key: &Key) -> Self {
        Self { queue: queue.clone(), prefix: format!("{key}/"), stored: Mutex::default() }
    }

    pub async fn pack_bytes(&self, bytes: Vec<u8>) -> Result<Parcel> {
        self.pack(Cursor::new(bytes), MAX_MESSAGE_BYTES).await
    }

    pub async fn pack_json(&self, value: &impl Serialize) -> Result<Parcel> {
        self.pack_bytes(serde_json::to_vec(value).map_err(failure)?).await
    }

    pub async fn pack_directory(&self, directory: &Path) -> Result<Parcel> {
        let top = Member { source: directory.into(), name: "work".into() };
        let write = move || {
            let mut members = archive::walk(&top.source, &top.name, &|_| true)?;
            members.insert(0, top);
            let mut file = tempfile::tempfile()?;
            archive::write(&members, tar::HeaderMode::Complete, &mut file).map(|()| file)
        };
        self.pack(File::from_std(blocking(write).await.map_err(failure)?), MAX_ARCHIVE_BYTES).await
    }

    async fn pack(
        &self,
        mut from: impl AsyncRead + AsyncSeek + Unpin,
        limit: u64,
    ) -> Result<Parcel> {
        let size = from.seek(io::SeekFrom::End(0)).await.map_err(failure)?;
        check_size(size, limit).map_err(failure)?;
        if size <= MAX_INLINE_BYTES {
            let mut bytes = Vec::new();
            from.rewind().await.map_err(failure)?;
            from.read_to_end(&mut bytes).await.map_err(failure)?;
            return Ok(Parcel::Inline(STANDARD.encode(bytes)));
        }
        let name = format!("{}{}", self.prefix, self.queue.unique());
        self.stored.lock().unwrap().push(name.clone());
        upload(&self.queue, &name, from).await.map(|()| Parcel::Stored(name))
    }

    pub async fn open_bytes(&self, parcel: &Parcel) -> Result<Vec<u8>> {
        let mut bytes = Cursor::new(Vec::new());
        self.open(parcel, &mut bytes, MAX_MESSAGE_BYTES).await.map(|()| bytes.into_inner())
    }

    pub async fn open_json<T: DeserializeOwned>(&self, parcel: &Parcel) -> Result<T> {
        let value = serde_json::from_slice(&self.open_bytes(parcel).await?);
        value.map_err(|error| format!("A message from the queue is malformed: {error}."))
    }

    /// Unpacks it as a guest's files, so that nothing in it leads outside the new directory.
    pub async fn open_directory(&self, parcel: &Parcel) -> Result<TempDir> {
        let mut file = File::from_std(tempfile::tempfile().map_err(failure)?);
        self.open(parcel, &mut file, MAX_ARCHIVE_BYTES).await?;
        // It is read once, and a job may send its work directory with every call to a handler.
        if let Some(name) = self.own(parcel) {
            self.queue.objects.delete(name).await.ok();
        }
        let mut file = file.into_std().await;
        let unpack = move || {
            let copy = job_directory()?;
            file.rewind()?;
            archive::unpack_untrusted(io::BufReader::new(file), copy.path()).map(|()| copy)
        };
        blocking(unpack).await.map_err(failure)
    }

    pub async fn open(
        &self,
        parcel: &Parcel,
        to: &mut (impl AsyncWrite + AsyncSeek + Unpin),
        limit: u64,
    ) -> Result<()> {
        self.stored.lock().unwrap().extend(self.own(parcel).cloned());
        match parcel {
            Parcel::Inline(text) => {
                to.write_all(&STANDARD.decode(text).map_err(failure)?).await.map_err(failure)?;
            }
            Parcel::Stored(name) => {
                let mut tries = 0;
                while let Err(error) = download(&self.queue, name, to, limit).await {
                    recover(&self.queue, error, &mut tries).await?;
                }
            }
        }
        to.flush().await.map_err(failure)
    }

    fn own<'a>(&self, parcel: &'a Parcel) -> Option<&'a String> {
        match parcel {
            Parcel::Stored(name) if name.starts_with(&self.prefix) => Some(name),
            _ => None,
        }
    }

    /// The objects to delete, now that the job is over.
    pub fn take_stored(&self) -> Vec<String> {
        std::mem::take(&mut self.stored.lock().unwrap())
    }
}

pub async fn upload(
    queue: &Queue,
    name: &str,
    mut from: impl AsyncRead + AsyncSeek + Unpin,
) -> Result<()> {
    let mut tries = 0;
    loop {
        from.rewind().await.map_err(failure)?;
        match queue.objects.put(name, &mut from).await {
            Ok(_) => return Ok(()),
            Err(error) => recover(queue, io::Error::other(error), &mut tries).await?,
        }
    }
}

async fn download(
    queue: &Queue,
    name: &str,
    to: &mut (impl AsyncWrite + AsyncSeek + Unpin),
    limit: u64,
) -> io::Result<()> {
    let mut object = queue.objects.get(name).await.map_err(|error| match error.kind() {
        GetErrorKind::NotFound => io::Error::new(io::ErrorKind::NotFound, "the server has lost it"),
        _ => io::Error::other(error),
    })?;
    check_size(object.info().size as u64, limit)?;
    to.rewind().await?;
    let (mut buffer, mut size) = (vec![0; 256 << 10], 0);
    while let length @ 1.. = timeout(STALL_LIMIT, object.read(&mut buffer)).await?? {
        // The sender wrote the size above, and may have lied.
        size += length as u64;
        check_size(size, limit)?;
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

/// Returns once a transfer is worth another try.
async fn recover(queue: &Queue, error: io::Error, tries: &mut u32) -> Result<()> {
    *tries += u32::from(queue.check().is_ok());
    if *tries == TRIES
        || matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::FileTooLarge)
    {
        return Err(failure(error));
    }
    sleep(Duration::from_secs(1)).await;
    while queue.check().is_err() {
        sleep(Duration::from_secs(1)).await;
    }
    queue.repair().await;
    Ok(())
}

pub fn check_size(size: u64, limit: u64) -> io::Result<()> {
    let excess = || {
        io::Error::new(io::ErrorKind::FileTooLarge, format!("it holds over {} GiB", limit >> 30))
    };
    (size <= limit).then_some(()).ok_or_else(excess)
}

pub fn failure(cause: impl std::fmt::Display) -> String {
    format!("A transfer through the queue failed: {cause}.")
}
