//! An HTTP server that answers with a status of the test's choice, and keeps what it is sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::Lab;

pub struct Web {
    pub url: String,
    state: Arc<Mutex<(u16, Vec<String>)>>,
}

impl Web {
    pub fn start(lab: &Lab, status: u16) -> Self {
        let listener = TcpListener::bind((lab.address(), lab.new_port())).unwrap();
        let web = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new((status, Vec::new()).into()),
        };
        let state = Arc::clone(&web.state);
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = serve(&client, &state)));
        web
    }

    pub fn answer_with(&self, status: u16) {
        self.state.lock().unwrap().0 = status;
    }

    pub fn bodies(&self) -> Vec<String> {
        self.state.lock().unwrap().1.clone()
    }
}

fn serve(mut client: &TcpStream, state: &Mutex<(u16, Vec<String>)>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut state = state.lock().unwrap();
    state.1.push(io::read_to_string(reader.take(length.unwrap_or(0)))?);
    write!(client, "HTTP/1.1 {} X\r\ncontent-length: 7\r\nconnection: close\r\n\r\nsays so", state.0)
}
