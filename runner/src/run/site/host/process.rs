//! Runs a command on the host, so that none of the command's processes outlives the job.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::run::site::{Command, Exit, Output, Sink};

/// A process group whose leader is a shell that kills the group when the shell's stdin closes. That
/// happens when this value is dropped, and also when dynobox is killed.
pub struct Group(Child);

impl Group {
    pub fn new() -> io::Result<Self> {
        let mut leader = tokio::process::Command::new("/bin/sh");
        leader.args(["-c", "read -r _; kill -s KILL 0"]).process_group(0).stdin(Stdio::piped());
        leader.stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub async fn end(mut self) {
        // `wait` closes the leader's stdin, which kills the group.
        self.0.wait().await.ok();
    }

    pub async fn run(
        &self,
        command: Command,
        dir: &Path,
        sink: Sink<'_>,
    ) -> io::Result<Option<Exit>> {
        let spawned = tokio::process::Command::new(&command.argv[0])
            .args(&command.argv[1..])
            .envs(&command.env)
            .env("PWD", dir)
            .current_dir(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(self.0.id().expect("the leader was not waited for") as i32)
            .spawn();
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => {
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                return Ok(Some(Exit {
                    code,
                    note: format!("Cannot start {}: {error}.", command.argv[0]),
                }));
            }
        };
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, mut stdout), mut stderr) = pipes.expect("all three are piped");
        // A write error is ignored, because a command need not read its input.
        tokio::spawn(async move { stdin.write_all(&command.stdin).await.ok() });

        let (mut out, mut err) = (vec![0; 64 << 10], vec![0; 64 << 10]);
        let (mut out_open, mut err_open) = (true, true);
        let status = loop {
            let (output, data, open) = tokio::select! {
                read = stdout.read(&mut out), if out_open => (Output::Stdout, &out[..read?], &mut out_open),
                read = stderr.read(&mut err), if err_open => (Output::Stderr, &err[..read?], &mut err_open),
                status = child.wait() => break status?,
            };
            *open = !data.is_empty();
            if sink(output, data).is_break() {
                return Ok(None);
            }
        };
        // All of the command's own output is now in the pipes. Later output comes from its
        // children.
        for (output, pipe) in [(Output::Stdout, stdout.as_fd()), (Output::Stderr, stderr.as_fd())] {
            let mut rest = vec![0; rustix::io::ioctl_fionread(pipe)? as usize];
            let length = if rest.is_empty() { 0 } else { rustix::io::read(pipe, &mut rest)? };
            if sink(output, &rest[..length]).is_break() {
                return Ok(None);
            }
        }
        // The pipes are drained, so that those children are not killed by SIGPIPE.
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Ok(Some(Exit { code, ..Exit::default() }))
    }
}
