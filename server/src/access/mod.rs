//! Callers, their credentials, and their quota of machines.

mod authority;
mod caller;

pub use self::authority::{Authority, ClientName, Issued};
pub use self::caller::{Account, Caller};
