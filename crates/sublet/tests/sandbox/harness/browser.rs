use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use k8s_openapi::ByteString;
use tempfile::TempDir;

use super::{Running, Value, eventually, json};

/// One tab of a headless Chromium, driven through its debugging pipe.
pub struct Browser {
    /// Uncaught exceptions, and what the browser itself has refused or failed to load.
    pub complaints: Vec<String>,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    session: Value,
    _process: (Running, TempDir),
}

impl Browser {
    pub fn start() -> Self {
        let ((program, libraries), profile) =
            (sublet_sandbox::programs::chromium().unwrap(), tempfile::tempdir().unwrap());
        let mut command = Command::new("sh");
        // It reads descriptor 3 and writes 4.
        command
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 >/dev/null 2>&1"#])
            .arg(program)
            .env("LD_LIBRARY_PATH", libraries);
        command.args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run"]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
        ]);
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1").env("HOME", profile.path());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (requests, answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut this = Self {
            complaints: Vec::new(),
            requests,
            answers,
            session: Value::Null,
            _process: (Running(child), profile),
        };
        let tab = this.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        this.session =
            this.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}))["sessionId"].take();
        ["Runtime.enable", "Log.enable"].into_iter().for_each(|method| _ = this.call(method, json!({})));
        this.resize(1360, 1000);
        this
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if self.session.is_string() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.requests, "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium has ended")).unwrap();
            match message["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => {
                    self.complaints.push(message["params"].to_string())
                }
                Some(_) => {}
                None => return message["result"].take(),
            }
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    /// Waits until the element has these words, and returns all its text.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, words: &str) -> String {
        eventually(|| {
            let text = self
                .evaluate(&format!("document.querySelector({selector:?})?.innerText"))
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if text.contains(words) { Ok(text) } else { Err((text, self.complaints.clone())) }
        })
    }

    /// Keys by their names, with spaces between them.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "Escape" => (27, ""),
                _ => (0, if key.len() == 1 { key } else { "" }),
            };
            for kind in ["keyDown", "keyUp"] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code}),
                );
            }
        }
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn photograph(&mut self, file: &Path) {
        let ByteString(png) =
            serde_json::from_value(self.call("Page.captureScreenshot", json!({}))["data"].take()).unwrap();
        std::fs::write(file, png).unwrap();
    }
}
