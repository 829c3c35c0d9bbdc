//! Lets the caller of an export approve the bytes that it writes to the host's disk.

use std::io::{self, Write};
use std::sync::Arc;

/// A callback that approves each write. The default budget approves everything.
#[derive(Clone)]
pub struct Budget(Arc<dyn Fn(u64) -> io::Result<()> + Send + Sync>);

impl Budget {
    /// `spend` is called with the size of each write, before the write. If `spend` fails, the
    /// export ends.
    pub fn new(spend: impl Fn(u64) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(spend))
    }

    pub fn spend(&self, bytes: u64) -> io::Result<()> {
        (self.0)(bytes)
    }

    /// Wraps a writer so that the budget approves each write first.
    pub fn meter<W: Write>(&self, writer: W) -> impl Write + use<W> {
        Metered { budget: self.clone(), writer }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(|_| Ok(()))
    }
}

struct Metered<W> {
    budget: Budget,
    writer: W,
}

impl<W: Write> Write for Metered<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.budget.spend(data.len() as u64)?;
        self.writer.write_all(data).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
