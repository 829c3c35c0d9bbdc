//! Imports real checkouts, and checks the unpacked layer with the real `git`.

mod checkouts;
mod files;
mod filters;
mod history;
mod reuse;
mod secrets;
mod source;
mod uploads;
