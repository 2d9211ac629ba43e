//! Stands before a plain HTTP server, and gives its own answer to the requests that a test picks.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Lab;

/// Gets a request's first line and its body. Returns the whole answer, or `None` to pass it on.
type Rule = Arc<dyn Fn(&str, &str) -> Option<String> + Send + Sync>;

pub struct Interceptor {
    pub url: String,
    rule: Arc<Mutex<Rule>>,
}

impl Interceptor {
    pub fn start(lab: &Lab, upstream: &str) -> Self {
        let listener = TcpListener::bind((lab.address(), lab.new_port())).unwrap();
        let this = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            rule: Arc::new(Mutex::new(Arc::new(|_, _| None))),
        };
        let rule = Arc::clone(&this.rule);
        let upstream = upstream.to_owned();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let rule = Arc::clone(&rule.lock().unwrap());
                let upstream = upstream.clone();
                thread::spawn(move || relay(&client, &upstream, &rule));
            }
        });
        this
    }

    pub fn set_rule(&self, rule: impl Fn(&str, &str) -> Option<String> + Send + Sync + 'static) {
        *self.rule.lock().unwrap() = Arc::new(rule);
    }

    /// `headers` are whole lines.
    pub fn answer(status: u16, headers: &str, body: &str) -> String {
        let length = body.len();
        format!(
            "HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\nconnection: close\r\n\
             \r\n{body}"
        )
    }
}

/// Each connection carries one request, so that the rule sees them all.
fn relay(mut client: &TcpStream, upstream: &str, rule: &Rule) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = io::read_to_string(reader.take(length.unwrap_or(0)))?;
    if let Some(answer) = rule(head.first().ok_or(io::ErrorKind::UnexpectedEof)?, &body) {
        return client.write_all(answer.as_bytes());
    }
    let server = TcpStream::connect(upstream)?;
    write!(
        &server,
        "{}\r\nconnection: close\r\n\r\n{body}",
        head.join("\r\n")
    )?;
    io::copy(&mut &server, &mut client)?;
    client.shutdown(Shutdown::Both)
}
