//! Runs a program under a deadline, and checks how it ended.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use serde_json::Value;

use crate::process::{Signal, kill};
use crate::wait_until;

/// The deadline is long enough for a first command, which prepares a runtime.
const COMMAND_DEADLINE: Duration = Duration::from_secs(900);

/// A command that has not run yet. By default, its stdin is empty and its output is captured.
#[must_use]
pub struct Cmd {
    command: Command,
    input: Option<Vec<u8>>,
}

impl Cmd {
    pub(crate) fn new(mut command: Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: None }
    }

    fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.with(|command| command.args(args))
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.env(name, value))
    }

    pub fn dir(self, directory: impl AsRef<Path>) -> Self {
        self.with(|command| command.current_dir(directory))
    }

    /// Pipes these bytes to the command's stdin.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self.stdin(Stdio::piped())
    }

    pub fn stdin(self, stdin: impl Into<Stdio>) -> Self {
        self.with(|command| command.stdin(stdin))
    }

    pub fn stdout(self, stdout: impl Into<Stdio>) -> Self {
        self.with(|command| command.stdout(stdout))
    }

    pub fn into_std(self) -> Command {
        self.command
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Runs the command, and requires exit code 0.
    #[track_caller]
    pub fn ok(self) -> Outcome {
        let outcome = self.run();
        assert_eq!(outcome.code, 0, "{outcome}");
        outcome
    }

    /// Runs the command, and requires exit code 0 and one line of JSON. The caller passes `--json`.
    #[track_caller]
    pub fn json(self) -> Value {
        self.ok().json()
    }

    #[track_caller]
    pub fn spawn(self) -> Running {
        Running::start(self.command, self.input)
    }
}

/// A command that was started. Dropping the value kills the process.
pub struct Running {
    line: String,
    pid: u32,
    end: Receiver<(ExitStatus, Duration)>,
    ended: Option<(ExitStatus, Duration)>,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    #[track_caller]
    pub(crate) fn start(mut command: Command, input: Option<Vec<u8>>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let start = Instant::now();
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{line}: {error}"));
        if let Some(input) = input {
            let mut stdin = child.stdin.take().unwrap();
            thread::spawn(move || stdin.write_all(&input));
        }
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        let (pid, (sender, end)) = (child.id(), mpsc::channel());
        thread::spawn(move || sender.send((child.wait().unwrap(), start.elapsed())));
        Self { line, pid, end, ended: None, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn is_running(&mut self) -> bool {
        match self.end.try_recv() {
            Ok(end) => self.ended = Some(end),
            Err(TryRecvError::Empty) => return true,
            Err(TryRecvError::Disconnected) => {}
        }
        false
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(self.pid, signal);
        }
    }

    /// The command's stdout so far, followed by its stderr so far.
    pub fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Waits until `text` is on the command's stdout or stderr.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let is_done = |capture: &Capture| capture.reader.as_ref().is_none_or(|r| r.is_finished());
        wait_until(&format!("{text:?} from `{}`", self.line), || {
            (is_done(&self.stdout) && is_done(&self.stderr)) || self.output().contains(text)
        });
        assert!(self.output().contains(text), "`{}` lacks {text:?}:\n{}", self.line, self.output());
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let end = self.ended.or_else(|| self.end.recv_timeout(COMMAND_DEADLINE).ok());
        let Some((status, elapsed)) = end else {
            panic!("`{}` did not end:\n{}", self.line, self.output());
        };
        self.ended = end;
        Outcome {
            line: self.line.clone(),
            code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            elapsed,
            stdout: self.stdout.all(),
            stderr: self.stderr.all(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.ended.is_none() {
            self.signal(Signal::KILL);
        }
    }
}

#[derive(Default)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(read @ 1..) = pipe.read(&mut buffer) {
                    shared.lock().unwrap().extend_from_slice(&buffer[..read]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    #[track_caller]
    fn all(&mut self) -> Vec<u8> {
        if let Some(reader) = &self.reader {
            wait_until("a pipe that outlives its command to close", || reader.is_finished());
        }
        mem::take(&mut self.bytes.lock().unwrap())
    }
}

/// How a command ended. `Display` prints the exit code and output, for an assertion's message.
pub struct Outcome {
    line: String,
    /// The exit code. For a command that a signal killed, this is 128 plus the signal's number.
    pub code: i32,
    /// The time from the command's start to its exit.
    pub elapsed: Duration,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Outcome {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// Parses stdout, which must be one line of JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.stdout().lines().count(), 1, "{self}");
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Requires this exit code, and `text` on stderr.
    #[track_caller]
    pub fn assert_fails(&self, code: i32, text: &str) {
        assert_eq!(self.code, code, "{self}");
        assert!(self.stderr().contains(text), "stderr lacks {text:?}: {self}");
    }

    /// Requires a well-formed `--json` error with this code, and returns the error.
    #[track_caller]
    pub fn assert_json_error(&self, code: &str) -> Value {
        assert!(self.stdout.is_empty(), "{self}");
        let line = self.stderr().lines().last().unwrap_or_default().to_owned();
        let error = serde_json::from_str::<Value>(&line).unwrap_or_default()["error"].take();
        assert_eq!(error["code"], code, "{self}");
        assert_eq!(error["exitCode"], self.code, "{self}");
        for field in ["message", "recovery"] {
            assert!(error[field].as_str().is_some_and(|text| !text.is_empty()), "{self}");
        }
        error
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "`{}` exited with {}", self.line, self.code)?;
        write!(f, "--- stdout\n{:.8000}\n--- stderr\n{:.8000}", self.stdout(), self.stderr())
    }
}
