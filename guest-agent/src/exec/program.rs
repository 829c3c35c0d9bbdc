//! A command line and its environment, prepared so that executing them allocates no memory.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::{io, ptr};

use bytes::Bytes;

const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub struct Program {
    /// The paths at which to look for the program, in the order of the command's `PATH`.
    candidates: Vec<CString>,
    arguments: CStringArray,
    environment: CStringArray,
}

/// A null-terminated array of C strings.
struct CStringArray {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Program {
    /// If `env` sets a variable twice, the later value is used.
    pub fn new(argv: &[Bytes], env: &[Bytes]) -> io::Result<Self> {
        let named = env.iter().filter_map(|entry| {
            Some((&entry[..entry.iter().position(|&byte| byte == b'=')?], &entry[..]))
        });
        let variables: BTreeMap<_, _> = named.collect();
        let name = argv.first().filter(|name| !name.is_empty());
        let name = &name.ok_or(rustix::io::Errno::NOENT)?[..];
        let path = match variables.get(&b"PATH"[..]) {
            _ if name.contains(&b'/') => b"",
            Some(entry) => &entry[b"PATH=".len()..],
            None => DEFAULT_PATH,
        };
        let candidates = path.split(|&byte| byte == b':').map(|directory| match directory {
            [] => CString::new(name),
            _ => CString::new([directory, b"/", name].concat()),
        });
        // The first slot holds the shell, which runs the program if it is a script without `#!`.
        let arguments = [&b"/bin/sh"[..]].into_iter().chain(argv.iter().map(|word| &word[..]));
        Ok(Self {
            candidates: candidates.collect::<Result<_, _>>()?,
            arguments: CStringArray::new(arguments)?,
            environment: CStringArray::new(variables.into_values())?,
        })
    }

    /// Replaces this process with the program. Works like `execvp`, but searches the command's
    /// `PATH` instead of the agent's. Makes only system calls, and returns only on failure.
    #[allow(unsafe_code)]
    pub fn run(&mut self) -> io::Error {
        let execute = |path, arguments: &[*const c_char]| {
            // SAFETY: both arrays end with a null pointer, and `self` owns all of their strings.
            unsafe { libc::execve(path, arguments.as_ptr(), self.environment.pointers.as_ptr()) };
            io::Error::last_os_error()
        };
        let arguments = &mut self.arguments.pointers;
        let mut failure = io::Error::from_raw_os_error(libc::ENOENT);
        for candidate in &self.candidates {
            let error = execute(candidate.as_ptr(), &arguments[1..]);
            match error.raw_os_error() {
                Some(libc::ENOENT) => {}
                Some(libc::ENOTDIR) if self.candidates.len() > 1 => {}
                Some(libc::EACCES) => failure = error,
                Some(libc::ENOEXEC) => {
                    arguments[1] = candidate.as_ptr();
                    return execute(arguments[0], arguments);
                }
                _ => return error,
            }
        }
        failure
    }
}

impl CStringArray {
    fn new<'a>(strings: impl Iterator<Item = &'a [u8]>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { pointers, _owned: owned })
    }
}
