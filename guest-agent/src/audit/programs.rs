//! Works out which program an `execve` is about to run.

use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use dynocap_guest_protocol::Execution;
use rustix::fs::FileType;

use super::call::PathArgument;
use super::caller::Caller;
use super::lookup::{Found, Lookup};

/// The kernel refuses a longer argument.
const MAX_ARGUMENT_BYTES: usize = 32 * 4096 - 1;
/// How much of one program's arguments is recorded. Each argument also counts for its pointer.
const MAX_ARGV_BYTES: usize = 1 << 20;
const POINTER_BYTES: usize = 8;
/// How much of a script's first line the kernel reads.
const FIRST_LINE_BYTES: usize = 256;

/// Returns the execution without its ids, or `None` if the kernel will refuse the call.
pub fn inspect(
    caller: &mut Caller<'_>,
    path: PathArgument,
    argv: u64,
) -> io::Result<Option<Execution>> {
    let Some(lookup) = Lookup::read(caller, path)? else { return Ok(None) };
    let Some(program) = lookup.find(caller)?.filter(is_executable) else { return Ok(None) };
    let interpreter = interpreter(caller, &program);
    if let Some(path) = interpreter.first()
        && !Lookup::new(path.to_vec()).find(caller)?.as_ref().is_some_and(is_executable)
    {
        return Ok(None);
    }
    let mut execution = Execution {
        program: caller.procfs.path_of(&program.fd)?.into(),
        invoked_as: lookup.text.into(),
        cwd: caller.procfs.path_of(caller.descriptor(libc::AT_FDCWD)?)?.into(),
        interpreter,
        ..Execution::default()
    };
    let mut bytes = 0;
    for address in pointers(caller, argv)? {
        let Some(argument) = caller.string(address, MAX_ARGUMENT_BYTES)? else { return Ok(None) };
        bytes += argument.len() + POINTER_BYTES;
        if bytes > MAX_ARGV_BYTES {
            execution.argv_is_cut = true;
            break;
        }
        execution.argv.push(argument.into());
    }
    Ok(Some(execution))
}

/// Reads an array of pointers up to its null, or up to more than can be recorded.
fn pointers(caller: &mut Caller<'_>, array: u64) -> io::Result<Vec<u64>> {
    let mut pointers = Vec::new();
    while array != 0 && pointers.len() <= MAX_ARGV_BYTES / POINTER_BYTES {
        match caller.word(array, pointers.len())? {
            0 => break,
            pointer => pointers.push(pointer),
        }
    }
    Ok(pointers)
}

fn is_executable(file: &Found) -> bool {
    file.kind() == FileType::RegularFile && file.stat.stx_mode & 0o111 != 0
}

/// The words of a script's `#!` line, as the kernel splits it. Empty for any other program.
fn interpreter(caller: &Caller<'_>, program: &Found) -> Vec<Bytes> {
    let mut start = [0; FIRST_LINE_BYTES];
    let read = caller.procfs.reopen(&program.fd).and_then(|file| file.read_at(&mut start, 0));
    let Some(rest) = start[..read.unwrap_or(0)].strip_prefix(b"#!") else { return Vec::new() };
    let line = rest.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
    let words = trim(line).splitn(2, is_blank).map(trim);
    words.filter(|word| !word.is_empty()).map(Bytes::copy_from_slice).collect()
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Removes spaces and tabs. A carriage return stays, as it does for the kernel.
fn trim(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1);
    &text[text.iter().position(|byte| !is_blank(byte)).unwrap_or(0)..end]
}
