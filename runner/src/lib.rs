//! Loads, runs, judges and reports dynos.
//!
//! [`dyno`] compiles files to scenarios, and [`plan`] turns those into [`job`]s. [`execute`] runs
//! one job at a [`site`] and yields a [`record`]. `judge` makes verdicts of that alone, [`redact`] then
//! removes the secrets, and [`report`] shows the rest. [`run`] does so for a whole plan.

mod address;
pub mod archive;
pub mod dyno;
pub mod evidence;
pub mod harness;
mod json;
pub mod judge;
pub mod plan;
pub mod redact;
pub mod replay;
pub mod report;
pub mod run;
pub mod text;
pub mod tls;

/// An enum whose variants have the names that dynos, flags and reports use.
macro_rules! named_enum {
    (pub enum $name:ident { $($variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.into_iter().find(|value| value.as_str() == text.trim());
                found.ok_or_else(|| format!("expected one of {}", [$($text),*].join(", ")))
            }
        }
    };
}
pub(crate) use named_enum;

/// Runs work that blocks off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
