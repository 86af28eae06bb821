//! NRI's transport: two ttrpc connections, whose bytes share one socket in frames.
//!
//! A frame is a connection's number, a length and that many bytes. A ttrpc message is a length, a
//! stream's number, a type, flags and a protobuf. All numbers are big-endian.

use std::io;

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const CALLS_TO_US: u32 = 1;
const CALLS_TO_THE_RUNTIME: u32 = 2;
const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;
const HEADER_BYTES: usize = 10;
/// Twice what ttrpc allows for a message.
const MOST_BYTES: usize = 8 << 20;

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    service: String,
    #[prost(string, tag = "2")]
    method: String,
    #[prost(bytes, tag = "3")]
    payload: Vec<u8>,
}

/// Without a status, it stands for success.
#[derive(Message)]
struct Response {
    #[prost(bytes, tag = "2")]
    payload: Vec<u8>,
}

pub(super) struct Call {
    stream: u32,
    pub method: String,
    pub payload: Vec<u8>,
}

pub(super) struct Connection {
    socket: UnixStream,
    /// What has come of the runtime's next calls.
    received: Vec<u8>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new() }
    }

    /// For the one call that we make. Its answer is not read: a runtime that refuses it hangs up.
    pub async fn send_call(
        &mut self,
        service: &str,
        method: &str,
        message: &impl Message,
    ) -> io::Result<()> {
        let request = Request {
            service: service.into(),
            method: method.into(),
            payload: message.encode_to_vec(),
        };
        self.send(CALLS_TO_THE_RUNTIME, (1, REQUEST), &request).await
    }

    pub async fn reply(&mut self, call: &Call, payload: Vec<u8>) -> io::Result<()> {
        self.send(CALLS_TO_US, (call.stream, RESPONSE), &Response { payload }).await
    }

    pub async fn next_call(&mut self) -> io::Result<Call> {
        loop {
            if let Some((stream, body)) = self.whole_message() {
                let (Request { method, payload, .. }, used) =
                    (Request::decode(body)?, HEADER_BYTES + body.len());
                self.received.drain(..used);
                return Ok(Call { stream, method, payload });
            }
            let (connection, length) =
                (self.socket.read_u32().await?, self.socket.read_u32().await? as usize);
            if self.received.len() + length > MOST_BYTES {
                return Err(io::Error::other(
                    "the runtime has sent more than 8 MiB in one message",
                ));
            }
            let mut frame = vec![0; length];
            self.socket.read_exact(&mut frame).await?;
            if connection == CALLS_TO_US {
                self.received.append(&mut frame);
            }
        }
    }

    /// The stream and the body of the first message, once all of it is there.
    fn whole_message(&self) -> Option<(u32, &[u8])> {
        let (length, rest) = self.received.split_first_chunk()?;
        let (stream, _) = rest.split_first_chunk()?;
        let body =
            self.received.get(HEADER_BYTES..)?.get(..u32::from_be_bytes(*length) as usize)?;
        Some((u32::from_be_bytes(*stream), body))
    }

    async fn send(
        &mut self,
        connection: u32,
        (stream, kind): (u32, u8),
        message: &impl Message,
    ) -> io::Result<()> {
        let body = message.encode_to_vec();
        let numbers = [connection, (HEADER_BYTES + body.len()) as u32, body.len() as u32, stream];
        let frame = [numbers.map(u32::to_be_bytes).as_flattened(), &[kind, 0], &body].concat();
        self.socket.write_all(&frame).await
    }
}
