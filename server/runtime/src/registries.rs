//! Finds the hosts that a runtime's package managers download from, by querying their indexes.

use std::collections::BTreeSet;
use std::time::Duration;

use dynocap_gateway::{AddressClass, classify};
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Response, redirect};
use url::Url;

use crate::disk::blocking;
use crate::error::causes;
use crate::http;

const INDEX_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 8;
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The hosts from which a runtime's package managers download.
#[derive(Clone, Default)]
pub struct Registries {
    /// Each `host[:port]`.
    pub hosts: Vec<String>,
    /// Whether an image or a Dockerfile could have named these hosts. Its author must not be able to
    /// point them at the daemon's own host, or at a cloud's metadata service.
    pub are_from_image: bool,
}

/// The URL of the package index that a package manager reports using.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Index {
    Npm(Url),
    Python(Url),
    Cargo(Url),
    /// An index that serves its downloads itself, or that has no package to try.
    Host(Url),
}

/// The default repositories of Maven and Gradle, which neither program can be asked for.
const JAVA_HOSTS: &str = "repo.maven.apache.org repo1.maven.org plugins.gradle.org \
    plugins-artifacts.gradle.org services.gradle.org";
/// Go's default proxy, and the host that it redirects large modules to.
const GO_PROXY: (&str, &str) = ("proxy.golang.org", "storage.googleapis.com");

impl Index {
    /// Parses a line of the form `npm URL`, `python URL`, `cargo URL`, `java` or `host ITEM…`.
    pub fn parse(line: &str) -> Vec<Self> {
        let directory = |text: &str| Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
        match line.split_once(' ').unwrap_or((line, "")) {
            ("npm", url) => Vec::from_iter(directory(url).map(Self::Npm)),
            ("python", url) => Vec::from_iter(directory(url).map(Self::Python)),
            ("cargo", url) => Vec::from_iter(directory(url).map(Self::Cargo)),
            ("java", _) => Self::parse(&format!("host {JAVA_HOSTS}")),
            ("host", list) => {
                // An item is a URL, a host with an optional `+key`, or a keyword such as `direct`.
                let items = list.split([',', '|', ' ']).filter_map(|item| item.split('+').next());
                let items = items.chain(list.contains(GO_PROXY.0).then_some(GO_PROXY.1));
                let url = |item: &str| match item.contains("://") {
                    true => directory(item),
                    false if item.contains('.') => directory(&format!("https://{item}")),
                    false => None,
                };
                items.filter_map(url).map(Self::Host).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Returns every `host[:port]` found, and a warning for each index whose query failed.
/// `are_from_image` is as in [`Registries`].
pub(crate) async fn discover(
    indexes: &[Index],
    are_from_image: bool,
) -> (Vec<String>, Vec<String>) {
    let mut visited = VisitedHosts { hosts: BTreeSet::new(), are_from_image };
    let mut warnings = Vec::new();
    for index in indexes {
        let (Index::Npm(url) | Index::Python(url) | Index::Cargo(url) | Index::Host(url)) = index;
        visited.record_host(url);
        let outcome = tokio::time::timeout(INDEX_TIMEOUT, visited.follow(index)).await;
        if let Err(reason) = outcome.unwrap_or_else(|_| Err("it did not answer in time".into())) {
            warnings.push(format!(
                "Could not find out where {} sends downloads: {reason}. With `--network filtered`, \
                 a download from another host needs `--allow HOST`.",
                url.host_str().unwrap_or("an index"),
            ));
        }
    }
    (visited.hosts.into_iter().collect(), warnings)
}

struct VisitedHosts {
    hosts: BTreeSet<String>,
    are_from_image: bool,
}

impl VisitedHosts {
    fn record_host(&mut self, url: &Url) {
        self.hosts.extend(url.host_str().map(|host| match url.port() {
            Some(port) => format!("{host}:{port}"),
            None => host.to_owned(),
        }));
    }

    /// Looks up a small package that every index has and starts downloading it, recording each
    /// host.
    async fn follow(&mut self, index: &Index) -> Result<(), String> {
        let (page, accept, find_download): (_, _, fn(&str) -> Option<String>) = match index {
            Index::Npm(url) => (url.join("isarray"), "application/json", npm_download),
            Index::Python(url) => (url.join("six/"), "text/html", python_download),
            Index::Cargo(url) => (url.join("config.json"), "application/json", cargo_download),
            Index::Host(_) => return Ok(()),
        };
        let client = blocking(|| http::client().redirect(redirect::Policy::none()).build());
        let client = client.await.map_err(|error| causes(&error))?;
        let mut response = self.visit(&client, page.map_err(|e| causes(&e))?, accept).await?;
        let mut body = Vec::new();
        while body.len() < MAX_PAGE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| causes(&error))?
        {
            body.extend_from_slice(&chunk);
        }
        let download = find_download(&String::from_utf8_lossy(&body));
        let download = download.and_then(|link| response.url().join(&link).ok());
        self.visit(&client, download.ok_or("its answer names no download")?, "*/*").await.map(drop)
    }

    async fn visit(
        &mut self,
        client: &reqwest::Client,
        mut url: Url,
        accept: &str,
    ) -> Result<Response, String> {
        for _ in 0..MAX_REDIRECTS {
            self.record_host(&url);
            if self.are_from_image
                && let Some(kind) = forbidden_kind(url.clone()).await
            {
                return Err(format!("an image may not name a {kind} address"));
            }
            let response = client.get(url.clone()).header(ACCEPT, accept).send().await;
            let response = response.and_then(Response::error_for_status);
            let response = response.map_err(|error| causes(&error.without_url()))?;
            let next = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            match next.filter(|_| response.status().is_redirection()) {
                Some(next) => url = url.join(next).map_err(|error| causes(&error))?,
                None => return Ok(response),
            }
        }
        Err("it redirects without end".into())
    }
}

/// The kind of a host's address, if an image may not name that address.
async fn forbidden_kind(url: Url) -> Option<&'static str> {
    // A name that only a proxy can resolve has no address here.
    let addresses = blocking(move || url.socket_addrs(|| None).unwrap_or_default()).await;
    addresses.iter().find_map(|address| match classify(address.ip()) {
        AddressClass::Forbidden(kind) => Some(kind),
        AddressClass::Public | AddressClass::Private => None,
    })
}

fn npm_download(page: &str) -> Option<String> {
    let page: serde_json::Value = serde_json::from_str(page).ok()?;
    let newest = page["versions"].as_object()?.values().next_back()?;
    Some(newest["dist"]["tarball"].as_str()?.to_owned())
}

fn cargo_download(page: &str) -> Option<String> {
    let config: serde_json::Value = serde_json::from_str(page).ok()?;
    let base = config["dl"].as_str()?;
    let template = if base.contains('{') {
        base.to_owned()
    } else {
        format!("{base}/{{crate}}/{{version}}/download")
    };
    let values = [
        ("{crate}", "itoa"),
        ("{version}", "1.0.0"),
        ("{prefix}", "it/oa"),
        ("{lowerprefix}", "it/oa"),
    ];
    Some(values.iter().fold(template, |url, (marker, value)| url.replace(marker, value)))
}

fn python_download(page: &str) -> Option<String> {
    let links = page.split("href=").skip(1).filter_map(|rest| rest.split(['"', '\'']).nth(1));
    links.filter(|link| link.contains(".whl")).last().map(|link| link.replace("&amp;", "&"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loopback::{Answer, serve};

    #[tokio::test]
    async fn the_download_hosts_of_a_mirror_are_found() {
        let storage = serve(|_| Answer::Body(b"archive".to_vec())).await;
        let tarballs = serve(|_| Answer::Body(b"archive".to_vec())).await;
        let (to_storage, to_tarballs) = (storage.clone(), tarballs.clone());
        let mirror = serve(move |path| match path {
            "/npm/isarray" => {
                let dist = serde_json::json!({"tarball": format!("http://{to_tarballs}/a.tgz")});
                Answer::Body(format!(r#"{{"versions":{{"1":{{"dist":{dist}}}}}}}"#).into())
            }
            "/simple/six/" => Answer::Body(br#"<a href="../../files/six.whl#sha256=0">"#.to_vec()),
            "/files/six.whl" => Answer::Redirect(format!("http://{to_storage}/six.whl")),
            _ => Answer::Missing,
        })
        .await;

        let lines = [format!("npm http://{mirror}/npm"), format!("python http://{mirror}/simple")];
        let indexes: Vec<_> = lines.iter().flat_map(|line| Index::parse(line)).collect();
        let mut expected = vec![mirror.clone(), storage, tarballs];
        expected.sort();
        assert_eq!(discover(&indexes, false).await, (expected, vec![]));

        let (hosts, warnings) = discover(&indexes, true).await;
        assert_eq!(hosts, std::slice::from_ref(&mirror));
        assert!(warnings[0].contains("may not name a loopback"), "{warnings:?}");

        let (hosts, warnings) =
            discover(&Index::parse(&format!("npm http://{mirror}/x")), false).await;
        assert_eq!(hosts, [mirror]);
        assert!(warnings[0].contains("404") && warnings[0].contains("--allow"), "{warnings:?}");
    }

    #[tokio::test]
    async fn an_image_may_name_a_private_mirror_but_no_metadata_service() {
        for (host, kind) in [
            ("10.0.0.1", None),
            ("[::1]", Some("loopback")),
            ("169.254.169.254", Some("link-local")),
            ("100.100.100.200", Some("cloud metadata")),
            ("[::ffff:168.63.129.16]", Some("cloud metadata")),
            ("[fd00:ec2::254]", Some("cloud metadata")),
        ] {
            // An address is parsed without a look-up, so this test sends nothing.
            let url = Url::parse(&format!("http://{host}/")).unwrap();
            assert_eq!(forbidden_kind(url).await, kind, "{host}");
        }
    }

    #[tokio::test]
    async fn hosts_are_read_from_the_go_settings() {
        let indexes = Index::parse("host https://proxy.test:8443/go,direct|off sum.test+abc");
        assert_eq!(discover(&indexes, false).await.0, ["proxy.test:8443", "sum.test"]);
    }
}
