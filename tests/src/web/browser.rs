//! Headless Chromium, driven through `chromedriver`. It can reach only loopback.

use serde_json::{Value, json};

use super::{Reply, between, curl};
use crate::{Running, TestEnv, optional_dev_tool, wait_for};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // With a pipe, Chromium ends when its driver does.
    "--remote-debugging-pipe",
];

pub struct Browser<'a> {
    env: &'a TestEnv,
    session: String,
    _driver: Running,
}

impl<'a> Browser<'a> {
    pub fn start(env: &'a TestEnv) -> Self {
        let driver = optional_dev_tool("chrome/bin/chromedriver").unwrap_or("chromedriver".into());
        let mut driver = env.command(driver).arg("--port=0").spawn();
        driver.expect("successfully on port ");
        let port = between(&driver.output(), "successfully on port ", ".").to_owned();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { env, session, _driver: driver };
        // Chromium's own sandbox refuses to start as root.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.iter().copied().chain(as_root).collect();
        let mut wanted = json!({"goog:chromeOptions": {"args": flags}});
        if let Some(chrome) = optional_dev_tool("chrome/bin/chrome") {
            wanted["goog:chromeOptions"]["binary"] = json!(chrome);
        }
        let started = browser.ask("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.ask("/url", json!({"url": url})).unwrap();
    }

    /// Waits for a link, button or summary that has this text, and clicks it.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let path = format!("//*[self::a or self::button or self::summary][contains(., '{text}')]");
        let find = || self.ask("/element", json!({"using": "xpath", "value": path})).ok();
        let element = wait_for(text, find)[ELEMENT].as_str().unwrap().to_owned();
        self.ask(&format!("/element/{element}/click"), json!({})).unwrap();
    }

    /// Waits until the page shows `text`, and returns the page's whole text.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        wait_for(text, || {
            let shown = self.script("document.body.innerText").ok()?;
            shown.as_str().filter(|shown| shown.contains(text)).map(str::to_owned)
        })
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.script(expression).unwrap()
    }

    /// Whether the page needs no sideways scrolling on a phone.
    pub fn fits_a_phone(&self) -> bool {
        let size = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        let resize = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size});
        self.ask("/goog/cdp/execute", resize).unwrap();
        self.evaluate("innerWidth == 360 && document.documentElement.scrollWidth <= 360") == true
    }

    fn script(&self, expression: &str) -> Result<Value, Value> {
        self.ask("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    fn ask(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = curl(self.env, &format!("{}{path}", self.session));
        let reply = Reply::to(request.args(["--json", &body.to_string()]));
        let value = reply.json()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(value) }
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        curl(self.env, &self.session).args(["-X", "DELETE"]).run();
    }
}
