//! Imports of real checkouts, judged by what the real `git` makes of the unpacked layer.

mod checkouts;
mod files;
mod filters;
mod history;
mod reuse;
mod secrets;
mod source;
mod uploads;
