use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use super::{Running, Value};

/// To loopback. `request` is a method and a path. Returns the status and the body.
pub fn http(port: u16, request: &str, headers: &[&str], body: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    let host = format!("Host: 127.0.0.1:{port}");
    let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(host.as_str());
    let headers: String = host.iter().chain(headers).flat_map(|header| [header, "\r\n"]).collect();
    // This version knows no chunks.
    stream
        .write_all(format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

/// A `sublet console` that the test itself runs.
pub struct Console {
    pub url: String,
    pub port: u16,
    _process: Running,
}

impl Console {
    pub fn start(mut command: Command) -> Self {
        let mut process = Running(command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.strip_prefix("The console is at ").unwrap().to_owned();
        Self { port: url.split([':', '/']).nth(4).unwrap().parse().unwrap(), url, _process: process }
    }

    /// The header with the key that it printed.
    pub fn key(&self) -> String {
        format!("Authorization: Bearer {}", self.url.split_once('#').unwrap().1)
    }

    #[track_caller]
    pub fn get(&self, path: &str, credential: &str) -> Value {
        let (status, body) = http(self.port, &format!("GET /api/v1/{path}"), &[credential], "").unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}
