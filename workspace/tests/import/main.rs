//! Imports of real checkouts, judged by what the real `git` makes of the unpacked layer.

mod checkouts;
mod files;
mod history;
mod reuse;
mod source;
mod uploads;
