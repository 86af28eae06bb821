//! Reads the response to a list or a watch as it arrives, buffering little more than one object.

use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::protobuf::{self, MAX_VARINT_LENGTH};
use crate::read::{self, Encoded};
use crate::{Api, RequestError};

/// The server sends a bookmark every minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// A response that is read as it comes in.
pub(crate) struct Stream {
    api: Api,
    body: Body,
    /// A longer silence is a dead connection.
    pub idle_timeout: Duration,
    is_protobuf: bool,
    buffer: Vec<u8>,
    /// How many bytes at the front of the buffer have been consumed.
    used: usize,
    position: usize,
}

impl Stream {
    pub fn new(api: Api, response: Response<Body>) -> Self {
        let is_protobuf = read::is_protobuf(response.headers());
        Self {
            api,
            body: response.into_body(),
            idle_timeout: IDLE_TIMEOUT,
            is_protobuf,
            buffer: Vec::new(),
            used: 0,
            position: 0,
        }
    }

    /// The type and the object of a watch's next event. `None` when the watch is over.
    pub async fn event(&mut self) -> Result<Option<(&[u8], Encoded<'_>)>, RequestError> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if !self.has(1).await? {
            return Ok(None);
        }
        if self.is_protobuf {
            let length = self.take(4).await?.iter().fold(0, |sum, it| sum << 8 | usize::from(*it));
            let (kind, object) =
                protobuf::event(self.take(length).await?).map_err(RequestError::local)?;
            return Ok(Some((kind, Encoded::Protobuf(object))));
        }
        let event: Event = read::parse(self.line().await?)?;
        Ok(Some((event.r#type.as_bytes(), Encoded::Json(event.object.get()))))
    }

    pub fn is_protobuf(&self) -> bool {
        self.is_protobuf
    }

    /// How many bytes of the response have been consumed.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Waits for the rest of the response, and returns it.
    pub async fn read_to_end(&mut self) -> Result<&[u8], RequestError> {
        while self.receive().await? {}
        Ok(self.unread())
    }

    /// The number and the length of a protobuf field that holds text or a message.
    pub async fn field_header(&mut self) -> Result<(u64, usize), RequestError> {
        self.has(2 * MAX_VARINT_LENGTH).await?;
        let mut rest = self.unread();
        let [key, length] =
            [(); 2].map(|()| protobuf::varint(&mut rest).map_err(RequestError::local));
        self.take(self.unread().len() - rest.len()).await?;
        Ok((key? >> 3, length?.try_into().map_err(RequestError::local)?))
    }

    async fn line(&mut self) -> Result<&[u8], RequestError> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread()[searched..].iter().position(|byte| *byte == b'\n') {
                return self.take(searched + at + 1).await;
            }
            searched = self.unread().len();
            if !self.receive().await? {
                return Err(cut_short());
            }
        }
    }

    /// Waits for the next `length` bytes, and consumes them.
    pub async fn take(&mut self, length: usize) -> Result<&[u8], RequestError> {
        if !self.has(length).await? {
            return Err(cut_short());
        }
        (self.used, self.position) = (self.used + length, self.position + length);
        Ok(&self.buffer[self.used - length..self.used])
    }

    /// Waits for so many unread bytes, or for the end.
    async fn has(&mut self, length: usize) -> Result<bool, RequestError> {
        while self.unread().len() < length && self.receive().await? {}
        Ok(self.unread().len() >= length)
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.used..]
    }

    /// Appends the next chunk to the buffer. Returns false at the end of the response.
    async fn receive(&mut self) -> Result<bool, RequestError> {
        let frame = self.api.within(self.idle_timeout, self.body.frame()).await;
        let silent = |_| RequestError {
            status: None,
            message: "the connection is silent".into(),
            retry_after: None,
        };
        let Some(frame) = frame.map_err(silent)? else { return Ok(false) };
        self.buffer.drain(..std::mem::take(&mut self.used));
        self.buffer.extend_from_slice(
            &frame.map_err(RequestError::local)?.into_data().unwrap_or_default(),
        );
        Ok(true)
    }
}

fn cut_short() -> RequestError {
    RequestError::local(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))
}
