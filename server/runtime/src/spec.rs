//! A request for a runtime: a name, and optionally the packages or image that define the name.

use std::fmt;
use std::str::FromStr;

use dynocap_layer::Digest;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::catalog::{self, Definition};
use crate::{RuntimeError, conda, image};

/// A name of the form `NAME:VERSION`. It is in lower case, because it names a directory and some
/// file systems ignore case. A variant is a runtime with added packages or an image, and a
/// variant's name ends in `+` and a short hash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RuntimeName(String);

impl RuntimeName {
    /// The runtime name shown for a raw sandbox that requested none. This name parses as `shell:1`.
    pub const MINIMAL: &str = "minimal";

    pub(crate) fn of(definition: &Definition) -> Self {
        Self(definition.name.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without its variant suffix.
    pub(crate) fn base(&self) -> &str {
        self.0.split_once('+').map_or(&self.0, |(base, _)| base)
    }

    /// Whether users may define this name. The definition of a built-in runtime or a variant is
    /// fixed.
    pub(crate) fn is_definable(&self) -> bool {
        self.base() == self.0 && catalog::built_in(self).is_none()
    }

    pub(crate) fn variant(&self, hash: &str) -> Self {
        Self(format!("{}+{hash}", self.base()))
    }

    /// The parts before and after the colon.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').expect("checked when parsed")
    }
}

impl Default for RuntimeName {
    fn default() -> Self {
        Self::of(&catalog::SHELL)
    }
}

impl FromStr for RuntimeName {
    type Err = RuntimeError;

    fn from_str(text: &str) -> Result<Self, RuntimeError> {
        if text == Self::MINIMAL {
            return Ok(Self::default());
        }
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid = |part: &str| {
            part.len() <= 63
                && part.starts_with(plain)
                && part.chars().all(|c| plain(c) || "._-".contains(c))
        };
        let (base, variant) = text.split_once('+').unwrap_or((text, "0"));
        match base.split_once(':') {
            Some((name, version)) if [name, version, variant].into_iter().all(valid) => {
                Ok(Self(text.to_owned()))
            }
            _ => Err(RuntimeError::MalformedName(text.to_owned())),
        }
    }
}

impl TryFrom<String> for RuntimeName {
    type Error = RuntimeError;

    fn try_from(text: String) -> Result<Self, RuntimeError> {
        text.parse()
    }
}

impl fmt::Display for RuntimeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A spec with packages or an image defines its name from then on. A spec with neither refers to
/// the name's current definition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeSpec {
    pub name: RuntimeName,
    pub packages: Vec<String>,
    pub image: Option<String>,
}

impl RuntimeSpec {
    /// Parses a request. As in the API, an empty name means `shell:1` and an empty image means
    /// none.
    pub fn parse(name: &str, packages: &[String], image: &str) -> Result<Self, RuntimeError> {
        let name = if name.is_empty() { RuntimeName::default() } else { name.parse()? };
        let mut packages = packages.to_vec();
        packages.sort();
        packages.dedup();
        for package in &packages {
            conda::match_spec(package)?;
        }
        if !image.is_empty() {
            image::reference(image)?;
            if !packages.is_empty() {
                return Err(RuntimeError::ImageWithPackages);
            }
            // An image must not replace `shell:1`, because other runtimes rely on its mke2fs.
            if name == RuntimeName::default() {
                return Err(RuntimeError::ImageNeedsName);
            }
        }
        Ok(Self { name, packages, image: (!image.is_empty()).then(|| image.to_owned()) })
    }

    pub(crate) fn defines(&self) -> bool {
        !self.packages.is_empty() || self.image.is_some()
    }

    /// Returns the same definition under a name derived from its hash, such as `node:24+1f0c9a2e`.
    pub(crate) fn into_variant(self) -> Self {
        let additions = serde_json::json!([self.packages, self.image]).to_string();
        let name = self.name.variant(&Digest(Sha256::digest(additions).into()).hex()[..8]);
        Self { name, ..self }
    }
}

impl From<RuntimeName> for RuntimeSpec {
    fn from(name: RuntimeName) -> Self {
        Self { name, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_requests_are_usage_errors() {
        let cases = [
            ("node", "", ""),
            ("../x:1", "", ""),
            ("Node:24", "", ""),
            ("a:1:2", "", ""),
            ("a:1", "gcc >=>1", ""),
            ("a:1", "bioconda::samtools", ""),
            ("a:1", "https://example.invalid/linux-64/x-1-0.conda", ""),
            ("a:1", "", "Not An Image"),
            ("a:1", "gcc", "localhost/a"),
            ("", "", "localhost/a"),
        ];
        for (name, package, image) in cases {
            let packages = Vec::from_iter((!package.is_empty()).then(|| package.to_owned()));
            let error = RuntimeSpec::parse(name, &packages, image).unwrap_err();
            assert!(error.is_usage(), "{name} {package} {image}: {error}");
        }
    }

    #[test]
    fn the_order_of_packages_does_not_matter() {
        let spec = |packages: [&str; 2]| RuntimeSpec::parse("", &packages.map(String::from), "");
        assert_eq!(spec(["gcc", "jq=1"]).unwrap(), spec(["jq=1", "gcc"]).unwrap());
    }
}
