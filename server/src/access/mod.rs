//! Callers, their credentials, and their quota of machines.

mod authority;
mod caller;
mod reservations;

pub use self::authority::{Authority, IssuedCredential};
pub use self::caller::{Account, Caller};
pub use self::reservations::{MachineReservation, Usage};
