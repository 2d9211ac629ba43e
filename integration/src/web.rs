//! The least HTTP: a server that keeps what it is sent, and a client that shares no code with
//! rebootd.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::Lab;

pub struct Web {
    pub url: String,
    status: Arc<AtomicU16>,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Web {
    /// It answers everything with one status.
    pub fn start(lab: &Lab, status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let bodies = Arc::<Mutex<Vec<_>>>::default();
        let chosen = Arc::clone(&status);
        let kept = Arc::clone(&bodies);
        let url = serve(lab, move |_, body| {
            kept.lock().unwrap().push(body.to_owned());
            (chosen.load(SeqCst), "says so".to_owned())
        });
        Self {
            url,
            status,
            bodies,
        }
    }

    /// Returns its URL.
    pub fn serve_file(lab: &Lab, file: &std::path::Path) -> String {
        let content: Arc<[u8]> = std::fs::read(file).unwrap().into();
        serve(lab, move |_, _| (200, Arc::clone(&content))) + "/file"
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().unwrap().clone()
    }
}

/// `answer` gets each request's head and body. Returns the server's URL.
pub fn serve<B: AsRef<[u8]>>(
    lab: &Lab,
    mut answer: impl FnMut(&str, &str) -> (u16, B) + Send + 'static,
) -> String {
    let listener = TcpListener::bind((lab.address(), lab.new_port())).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut respond = move |mut client: &TcpStream| {
        let mut reader = BufReader::new(client);
        let head: Vec<_> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let (status, body) = answer(
            &head.join("\n"),
            &io::read_to_string(reader.take(length.unwrap_or(0)))?,
        );
        write!(
            client,
            "HTTP/1.1 {status} X\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
            body.as_ref().len()
        )?;
        client.write_all(body.as_ref())
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| _ = respond(&client));
    });
    url
}

/// The status and the body. `headers` are whole lines.
pub fn fetch(method: &str, url: &str, headers: &str, body: &str) -> io::Result<(u16, String)> {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut server = TcpStream::connect(address)?;
    let request = format!(
        "{method} /{path} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    );
    server.write_all(request.as_bytes())?;
    let answer = io::read_to_string(server)?;
    let (head, body) = answer
        .split_once("\r\n\r\n")
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((
        head.split(' ').nth(1).unwrap().parse().unwrap(),
        body.to_owned(),
    ))
}
