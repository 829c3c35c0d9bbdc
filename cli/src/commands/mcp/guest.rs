//! Runs commands, accesses files and reads changes in a sandbox. Each reply has a bounded size.

use std::io::{self, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use dynocap_client::Client;
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::exec_request::Input;
use dynocap_proto::v1::{
    CopyOutRequest, DiffRequest, ExecExit, ExecRequest, ExecStart, diff_response, exec_response,
};
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::arguments::{self, Command, Encoding};
use super::excerpt::{Excerpt, without_cut_character};
use crate::error::{Error, Result};

const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
const INPUT_CHUNK: usize = 256 << 10;
const PAGE_BYTES: u64 = 32 << 10;
/// The script that writes a file. Unlike a copy, the script keeps the file's mode and writes
/// through a link, as an editor does.
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && cat > "$1""#;

/// A sandbox that the policy lets the model use.
pub struct Guest {
    pub client: Client,
    pub id: String,
}

impl Guest {
    pub async fn exec(&self, exec: arguments::Exec) -> Result<Value> {
        if let Some(key) = exec.env.keys().find(|key| key.is_empty() || key.contains('=')) {
            let problem = format!("{key:?} is not the name of a variable.");
            return Err(Error::usage(problem, r#"Write env as {"KEY": "VALUE"}."#));
        }
        let argv = match exec.command {
            Command::Words(words) => words,
            Command::Script(script) => vec!["sh".into(), "-c".into(), script],
        };
        let seconds = exec.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let start = ExecStart {
            cwd: exec.cwd.unwrap_or_default().into(),
            env: exec.env.iter().map(|(key, value)| format!("{key}={value}").into()).collect(),
            ..self.command(argv, seconds)
        };
        let (exit, stdout, stderr) = self.run(start, exec.stdin.unwrap_or_default().into()).await?;
        let note = match exit.note {
            note if !note.is_empty() => Some(note),
            _ => exit.timed_out.then(|| format!("Ended after {seconds} s. Raise timeoutSeconds.")),
        };
        Ok(json!({
            "exitCode": exit.code,
            "timedOut": exit.timed_out,
            "truncated": stdout.is_cut() || stderr.is_cut(),
            "note": note,
            "stdout": stdout.into_text(),
            "stderr": stderr.into_text(),
        }))
    }

    pub async fn write(&self, write: arguments::Write) -> Result<Value> {
        let content = match write.encoding {
            None | Some(Encoding::Utf8) => write.content.into_bytes(),
            Some(Encoding::Base64) => {
                let unwrapped: String = write.content.split_ascii_whitespace().collect();
                BASE64_STANDARD.decode(unwrapped).map_err(|cause| {
                    let problem = format!("The content is not base64: {cause}");
                    Error::usage(problem, "Leave out `encoding` to write text.")
                })?
            }
        };
        let size = content.len();
        let argv = ["sh", "-c", WRITE, "sh", &write.path].map(String::from);
        let start = self.command(argv.into(), DEFAULT_TIMEOUT_SECONDS);
        let (exit, _, stderr) = self.run(start, content.into()).await?;
        if exit.code != 0 {
            let why = if exit.timed_out { "it timed out".into() } else { stderr.into_text() };
            return Err(Error::new(
                ErrorCode::OperationFailed,
                format!("Cannot write {}: {}", write.path, why.trim_end()),
                "Name a file that the sandbox's user may write, such as one below /workspace.",
            ));
        }
        Ok(json!({"path": write.path, "size": size}))
    }

    /// Reads one page of a file. This uses a copy instead of a command, so that a missing file is
    /// not recorded as a failed command.
    pub async fn read(&self, path: String, offset: u64) -> Result<Value> {
        let request = CopyOutRequest { sandbox: self.id.clone(), path: path.clone().into() };
        let chunks = self.client.files().copy_out(request).await?.into_inner();
        let chunks = chunks.map_ok(|response| response.tar).map_err(io::Error::other);
        let archive = SyncIoBridge::new(StreamReader::new(chunks));
        let page = spawn_blocking(move || page_of_first_file(archive, offset));
        let page = page.await.expect("reading does not panic").map_err(|cause| {
            cause
                .downcast::<tonic::Status>()
                .map_or_else(|cause| Error::io(format!("Cannot read {path}"), cause), Error::from)
        })?;
        let Some((size, page)) = page else {
            let problem = format!("{path} is a directory, or a link to nothing.");
            return Err(Error::usage(problem, "Run `ls -l` on it in the sandbox."));
        };
        let ends_at = |bytes: &[u8]| offset.saturating_add(bytes.len() as u64);
        let text = if ends_at(&page) < size { without_cut_character(&page) } else { &page };
        // Invalid UTF-8 is sent as base64, because replacement characters would damage the file
        // when the model writes it back.
        let (encoding, content, end) = match str::from_utf8(text) {
            Ok(content) if !content.contains('\0') => ("utf8", content.into(), ends_at(text)),
            _ => ("base64", BASE64_STANDARD.encode(&page), ends_at(&page)),
        };
        let next = (end < size).then_some(end);
        Ok(json!({"size": size, "nextOffset": next, "encoding": encoding, "content": content}))
    }

    pub async fn diff(&self) -> Result<Value> {
        let request = DiffRequest { sandbox: self.id.clone() };
        let mut events = self.client.finishes().diff(request).await?.into_inner();
        let mut patch = Excerpt::default();
        let summary = loop {
            match events.message().await?.ok_or_else(Error::incomplete)?.event {
                Some(diff_response::Event::Patch(bytes)) => patch.push(&bytes),
                Some(diff_response::Event::Summary(summary)) => break summary,
                None => {}
            }
        };
        Ok(json!({
            "changedPaths": summary.changed_paths,
            "ignoredPaths": summary.ignored_paths,
            "ignoredNames": summary.ignored_names,
            "truncated": patch.is_cut(),
            "patch": patch.into_text(),
        }))
    }

    fn command(&self, argv: Vec<String>, timeout_seconds: u32) -> ExecStart {
        ExecStart {
            sandbox: self.id.clone(),
            argv: argv.into_iter().map(Bytes::from).collect(),
            timeout_ms: (timeout_seconds > 0).then(|| u64::from(timeout_seconds) * 1000),
            ..Default::default()
        }
    }

    /// Runs a command, and returns its exit status, stdout and stderr.
    async fn run(&self, start: ExecStart, input: Bytes) -> Result<(ExecExit, Excerpt, Excerpt)> {
        let chunks = input.chunks(INPUT_CHUNK).map(|chunk| Input::Stdin(input.slice_ref(chunk)));
        let inputs = [Input::Start(start)].into_iter().chain(chunks);
        let requests: Vec<_> = inputs.map(|input| ExecRequest { input: Some(input) }).collect();
        let mut events = self.client.execs().exec(stream::iter(requests)).await?.into_inner();
        let (mut stdout, mut stderr) = (Excerpt::default(), Excerpt::default());
        loop {
            match events.message().await?.ok_or_else(Error::incomplete)?.event {
                Some(exec_response::Event::Stdout(bytes)) => stdout.push(&bytes),
                Some(exec_response::Event::Stderr(bytes)) => stderr.push(&bytes),
                Some(exec_response::Event::Exit(exit)) => return Ok((exit, stdout, stderr)),
                Some(exec_response::Event::Started(_)) | None => {}
            }
        }
    }
}

/// Returns the size of the archive's first entry and one page of its content. Returns `None` if the
/// entry is not a file.
fn page_of_first_file(archive: impl Read, offset: u64) -> io::Result<Option<(u64, Vec<u8>)>> {
    // The header is limited, because the guest writes the archive and the parser holds a name of
    // any length in memory.
    const HEADER_BYTES: u64 = 64 << 10;
    let mut archive = archive.take(HEADER_BYTES);
    let size = {
        let mut parser = tar::Archive::new(&mut archive);
        let entry = parser.entries()?.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        entry.header().entry_type().is_file().then(|| entry.size())
    };
    let Some(size) = size else { return Ok(None) };
    let mut content = archive.into_inner();
    io::copy(&mut content.by_ref().take(offset.min(size)), &mut io::sink())?;
    let mut page = vec![0; size.saturating_sub(offset).min(PAGE_BYTES) as usize];
    content.read_exact(&mut page)?;
    Ok(Some((size, page)))
}
