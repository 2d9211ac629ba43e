//! Provides an HTTP proxy. The name [`HttpProxy::HIDDEN_NAME`] reaches the lab's servers only
//! through this proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Lab;

pub struct HttpProxy {
    pub address: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl HttpProxy {
    pub const HIDDEN_NAME: &str = "hidden.invalid";

    /// Starts a proxy that answers 403 to a request for any name other than [`Self::HIDDEN_NAME`].
    pub fn start(lab: &Lab) -> Self {
        let servers = lab.address();
        let listener = TcpListener::bind((lab.address(), lab.new_port())).unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            heads: Arc::default(),
        };
        let heads = Arc::clone(&proxy.heads);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let heads = Arc::clone(&heads);
                thread::spawn(move || relay(&client, servers, &heads));
            }
        });
        proxy
    }

    /// Returns the request line and headers of each request received since the last call.
    pub fn take_requests(&self) -> String {
        std::mem::take(&mut *self.heads.lock().unwrap()).concat()
    }
}

fn relay(mut client: &TcpStream, servers: Ipv4Addr, heads: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    heads.lock().unwrap().push(head.clone());
    let after_name = head
        .split_once(&format!("{}:", HttpProxy::HIDDEN_NAME))
        .map(|(_, rest)| rest);
    let Some(port) = after_name.and_then(|rest| rest.split([' ', '/']).next()?.parse::<u16>().ok())
    else {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n");
    };
    let server = TcpStream::connect((servers, port))?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    } else {
        (&server).write_all(head.as_bytes())?;
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut &server, &mut client).and_then(|_| client.shutdown(Shutdown::Both))
        });
        io::copy(&mut reader, &mut &server).and_then(|_| server.shutdown(Shutdown::Both))
    })
}
