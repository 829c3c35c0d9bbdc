//! Transfers data of any size: small data inside the message, and large data in the object store.

use std::io::{self, Cursor, Seek};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::jetstream::object_store::GetErrorKind;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dynobox_runner::blocking;
use dynobox_runner::run::site::{job_directory, unpack_untrusted};
use dynocap_client::archive::{self, Member};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::Queue;
use crate::error::TransferError;
use crate::wire::{JobKey, Payload};

const MAX_INLINE_BYTES: u64 = 64 << 10;
/// The limit for a payload that is read into memory.
const MAX_MESSAGE_BYTES: u64 = 1 << 30;
pub const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const STALL_LIMIT: Duration = Duration::from_secs(20);
/// How often a transfer is tried. A failure while the server is unreachable does not count, because
/// the job's lease already limits that wait.
const TRIES: u32 = 4;

/// Writes and reads the payloads of one job.
pub struct Payloads {
    queue: Queue,
    prefix: String,
    /// The names of the job's objects that this side has written or read.
    stored: Mutex<Vec<String>>,
}

impl Payloads {
    pub fn new(queue: &Queue, key: &JobKey) -> Self {
        Self { queue: queue.clone(), prefix: format!("{key}/"), stored: Mutex::default() }
    }

    pub async fn pack_bytes(&self, bytes: Vec<u8>) -> Result<Payload, TransferError> {
        self.pack(Cursor::new(bytes), MAX_MESSAGE_BYTES).await
    }

    pub async fn pack_json(&self, value: &impl Serialize) -> Result<Payload, TransferError> {
        self.pack_bytes(serde_json::to_vec(value).map_err(io::Error::other)?).await
    }

    pub async fn pack_directory(&self, directory: &Path) -> Result<Payload, TransferError> {
        let top = Member { source: directory.into(), name: "work".into() };
        let write = move || {
            let mut members = archive::walk(&top.source, &top.name, &|_| true)?;
            members.insert(0, top);
            let mut file = tempfile::tempfile()?;
            archive::write(&members, tar::HeaderMode::Complete, &mut file).map(|()| file)
        };
        self.pack(File::from_std(blocking(write).await?), MAX_ARCHIVE_BYTES).await
    }

    async fn pack(
        &self,
        mut from: impl AsyncRead + AsyncSeek + Unpin,
        limit: u64,
    ) -> Result<Payload, TransferError> {
        let size = from.seek(io::SeekFrom::End(0)).await?;
        check_size(size, limit)?;
        if size <= MAX_INLINE_BYTES {
            let mut bytes = Vec::new();
            from.rewind().await?;
            from.read_to_end(&mut bytes).await?;
            return Ok(Payload::Inline(STANDARD.encode(bytes)));
        }
        let name = format!("{}{}", self.prefix, self.queue.unique_id());
        self.stored.lock().unwrap().push(name.clone());
        upload(&self.queue, &name, from).await.map(|()| Payload::Stored(name))
    }

    pub async fn open_bytes(&self, payload: &Payload) -> Result<Vec<u8>, TransferError> {
        let mut bytes = Cursor::new(Vec::new());
        self.open(payload, &mut bytes, MAX_MESSAGE_BYTES).await.map(|()| bytes.into_inner())
    }

    pub async fn open_json<T: DeserializeOwned>(
        &self,
        payload: &Payload,
    ) -> Result<T, TransferError> {
        serde_json::from_slice(&self.open_bytes(payload).await?).map_err(TransferError::Malformed)
    }

    /// Unpacks a directory into a new temporary directory. The archive is treated as untrusted, so
    /// no entry can lead outside that directory.
    pub async fn open_directory(&self, payload: &Payload) -> Result<TempDir, TransferError> {
        let mut file = File::from_std(tempfile::tempfile()?);
        self.open(payload, &mut file, MAX_ARCHIVE_BYTES).await?;
        // Delete the object now: it is read only once, and a job may send its whole work directory
        // with every handler call.
        if let Some(name) = self.own_object(payload) {
            self.queue.objects.delete(name).await.ok();
        }
        let mut file = file.into_std().await;
        let unpack = move || {
            let copy = job_directory()?;
            file.rewind()?;
            unpack_untrusted(io::BufReader::new(file), copy.path()).map(|()| copy)
        };
        Ok(blocking(unpack).await?)
    }

    pub async fn open(
        &self,
        payload: &Payload,
        to: &mut (impl AsyncWrite + AsyncSeek + Unpin),
        limit: u64,
    ) -> Result<(), TransferError> {
        self.stored.lock().unwrap().extend(self.own_object(payload).cloned());
        match payload {
            Payload::Inline(text) => {
                to.write_all(&STANDARD.decode(text).map_err(io::Error::other)?).await?;
            }
            Payload::Stored(name) => {
                let mut tries = 0;
                while let Err(error) = download(&self.queue, name, to, limit).await {
                    wait_to_retry(&self.queue, error, &mut tries).await?;
                }
            }
        }
        Ok(to.flush().await?)
    }

    /// The name of the payload's object, if the object belongs to this job.
    fn own_object<'a>(&self, payload: &'a Payload) -> Option<&'a String> {
        match payload {
            Payload::Stored(name) if name.starts_with(&self.prefix) => Some(name),
            _ => None,
        }
    }

    /// Returns the names of the job's objects, so that the caller can delete them after the job.
    pub fn take_stored(&self) -> Vec<String> {
        std::mem::take(&mut self.stored.lock().unwrap())
    }
}

pub async fn upload(
    queue: &Queue,
    name: &str,
    mut from: impl AsyncRead + AsyncSeek + Unpin,
) -> Result<(), TransferError> {
    let mut tries = 0;
    loop {
        from.rewind().await?;
        match queue.objects.put(name, &mut from).await {
            Ok(_) => return Ok(()),
            Err(error) => wait_to_retry(queue, io::Error::other(error), &mut tries).await?,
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
        // The size checked above came from the sender and may be false, so count the bytes too.
        size += length as u64;
        check_size(size, limit)?;
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

/// Waits until a failed transfer can be tried again. Fails if another try is pointless.
async fn wait_to_retry(
    queue: &Queue,
    error: io::Error,
    tries: &mut u32,
) -> Result<(), TransferError> {
    *tries += u32::from(queue.check_connected().is_ok());
    if *tries == TRIES
        || matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::FileTooLarge)
    {
        return Err(error.into());
    }
    sleep(Duration::from_secs(1)).await;
    while queue.check_connected().is_err() {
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
