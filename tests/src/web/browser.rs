//! A headless browser, driven through WebDriver.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{Engine, Reply, curl};
use crate::{Running, TestEnv, wait_for, wait_until};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// The variable that names a directory for screenshots.
const SCREENSHOTS: &str = "DYNOCAP_TEST_SCREENSHOTS";
const DESKTOP: (u64, u64) = (1280, 900);
const PHONE: (u64, u64) = (360, 700);
const MAX_SCREENSHOT_HEIGHT: u64 = 2400;
const MAX_TAB_PRESSES: usize = 40;
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

pub struct Browser<'a> {
    env: &'a TestEnv,
    engine: Engine,
    session: String,
    _driver: Running,
}

impl<'a> Browser<'a> {
    pub fn start(env: &'a TestEnv, engine: Engine) -> Self {
        let (driver, port, mut wanted) = engine.start_driver(env);
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { env, engine, session, _driver: driver };
        wanted["acceptInsecureCerts"] = true.into();
        let started = browser.ask("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.resize(DESKTOP);
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.ask("/url", json!({"url": url})).unwrap();
    }

    pub fn reload(&self) {
        self.ask("/refresh", json!({})).unwrap();
    }

    /// Waits for a link, button or summary that has this text, and clicks it.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.click_element(&self.control(text));
    }

    /// Waits for an element that fits a CSS selector, and clicks it.
    #[track_caller]
    pub fn click_on(&self, selector: &str) {
        self.click_element(&self.find("css selector", selector));
    }

    /// Clicks a button twice, 100 ms apart. A script does it, because a driver would wait for the
    /// next page after the first click.
    #[track_caller]
    pub fn double_click(&self, text: &str) {
        let script = "const [it] = arguments; setTimeout(() => { it.click(); setTimeout(() => it.click(), 100) })";
        self.ask("/execute/sync", json!({"script": script, "args": [self.control(text)]})).unwrap();
    }

    /// Presses Tab until the focus is on an element with this text or label, and then presses Enter.
    /// Requires the element to show that it has the focus.
    #[track_caller]
    pub fn press_by_keyboard(&self, text: &str) {
        let name = "(it => it.matches('a, button, summary') && (it.ariaLabel ?? it.innerText))";
        let is_reached = (0..MAX_TAB_PRESSES).any(|_| {
            self.press(TAB);
            let focused = self.evaluate(&format!("{name}(document.activeElement)"));
            focused.as_str().is_some_and(|focused| focused.contains(text))
        });
        assert!(is_reached, "{:?}: Tab does not reach {text:?}", self.engine);
        assert_eq!(self.evaluate("getComputedStyle(document.activeElement).outlineStyle"), "solid");
        self.press(ENTER);
    }

    /// Waits until the page shows `text`, and returns the page's whole text.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in {:?}", self.engine), || {
            let shown = self.script("document.body.innerText").ok()?;
            shown.as_str().filter(|shown| shown.contains(text)).map(str::to_owned)
        })
    }

    /// Waits until the element that the address points to is on the screen and has `text`. Returns
    /// that element's whole text.
    #[track_caller]
    pub fn expect_target(&self, text: &str) -> String {
        let script = "(it => it.checkVisibility() && it.getBoundingClientRect().top >= 0
            && it.getBoundingClientRect().top < innerHeight && it.innerText)(document.querySelector(':target'))";
        wait_for(&format!("a target with {text:?} in {:?}", self.engine), || {
            self.script(script).ok()?.as_str().filter(|it| it.contains(text)).map(str::to_owned)
        })
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.script(expression).unwrap()
    }

    /// The text of each element that fits a CSS selector.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{all}.map(it => it.textContent)"))).unwrap()
    }

    /// Requires that the page needs no sideways scrolling on a desktop or a phone, and that its
    /// marks suit a finger. Saves a picture of each size if `DYNOCAP_TEST_SCREENSHOTS` is set.
    #[track_caller]
    pub fn check_layout(&self, name: &str) {
        let smallest_mark = "Math.min(99, ...[...document.querySelectorAll('a.mark')]
            .flatMap(it => [it.offsetWidth, it.offsetHeight]))";
        for (size, least_mark) in [(PHONE, 44), (DESKTOP, 24)] {
            self.resize(size);
            let place = format!("{name}-{:?}-{}", self.engine, size.0);
            if let Some(directory) = std::env::var_os(SCREENSHOTS) {
                self.save_screenshot(size, &Path::new(&directory).join(format!("{place}.png")));
            }
            let width = self.evaluate("document.documentElement.scrollWidth");
            assert!(width.as_u64().unwrap() <= size.0, "{place} is {width} wide");
            assert!(self.evaluate(smallest_mark).as_u64().unwrap() >= least_mark, "{place}");
        }
    }

    fn save_screenshot(&self, size: (u64, u64), path: &Path) {
        let height = self.evaluate("document.documentElement.scrollHeight").as_u64().unwrap();
        self.resize((size.0, height.min(MAX_SCREENSHOT_HEIGHT)));
        let reply = Reply::to(curl(self.env, &format!("{}/screenshot", self.session))).json();
        let picture = BASE64_STANDARD.decode(reply["value"].as_str().unwrap()).unwrap();
        std::fs::write(path, picture).unwrap();
        self.resize(size);
    }

    fn resize(&self, (width, height): (u64, u64)) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let emulate = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size});
        match self.engine {
            // Chromium's window cannot be as narrow as a phone.
            Engine::Chromium => self.ask("/goog/cdp/execute", emulate).unwrap(),
            Engine::Firefox => self.ask("/window/rect", size).unwrap(),
        };
        wait_until("the new size", || self.evaluate("innerWidth") == width);
    }

    fn press(&self, key: &str) {
        let actions = ["keyDown", "keyUp"].map(|action| json!({"type": action, "value": key}));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.ask("/actions", json!({"actions": [keyboard]})).unwrap();
    }

    #[track_caller]
    fn control(&self, text: &str) -> Value {
        let path = format!("//*[self::a or self::button or self::summary][contains(., '{text}')]");
        self.find("xpath", &path)
    }

    #[track_caller]
    fn find(&self, using: &str, value: &str) -> Value {
        wait_for(value, || self.ask("/element", json!({"using": using, "value": value})).ok())
    }

    #[track_caller]
    fn click_element(&self, element: &Value) {
        let id = element[ELEMENT].as_str().unwrap();
        self.ask(&format!("/element/{id}/click"), json!({})).unwrap();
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
