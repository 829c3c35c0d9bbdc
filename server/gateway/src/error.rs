//! The errors that invalid network settings cause.

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{pattern:?} is not a host pattern: {why}.")]
    Pattern { pattern: String, why: &'static str },
    #[error("A host pattern cannot have a scheme, a user or a path.")]
    Url,
    #[error("The loopback cannot be allowed: in a sandbox it is the guest's own.")]
    Loopback,
    #[error("{0:?} is not a host name.")]
    Name(String),
    #[error("A secret needs a host, and the name of a variable: letters, digits and underscores.")]
    Variable,
    #[error("The secret {variable} cannot be used: {why}.")]
    Secret { variable: String, why: &'static str },
    #[error("The extra CA roots cannot be used: {0}.")]
    Roots(&'static str),
}

impl SettingsError {
    pub fn recovery(&self) -> &'static str {
        match self {
            Self::Pattern { .. } | Self::Url => {
                "Write HOST or HOST:PORT, such as example.com, example.com:8443 or '*.example.com'."
            }
            Self::Loopback => "Bring a port of this machine in with `dynocap forward --reverse`.",
            Self::Name(_) => "Pin a whole name, as in `--resolve db.example.com=10.0.0.5`.",
            Self::Variable | Self::Secret { .. } => {
                "Export the value in a variable, and give its name as `--secret VAR@HOST`."
            }
            Self::Roots(_) => "Give PEM certificates, at most 1 MiB of them.",
        }
    }
}
