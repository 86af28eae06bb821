//! Reads a list page by page. Every list in the product goes through [`Pager`].

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::protobuf::{self, MAGIC};
use crate::read::{self, Encoded};
use crate::stream::Stream;
use crate::{Api, RequestError, ResourceVersion};

const PAGE_SIZE: usize = 500;
/// The API server itself gives up on a request after 60 s.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// The number of a protobuf list's `metadata` field. Its only other field holds the items.
const METADATA_FIELD: u64 = 1;

/// The part of a query that selects the objects in which `field` has `value`.
pub(crate) fn field_selector(field: &str, value: &str) -> String {
    parameter("fieldSelector", &format!("{field}={value}"))
}

/// One further parameter of a query, with its leading `&`.
pub(crate) fn parameter(name: &str, value: &str) -> String {
    format!("&{name}={}", String::from_iter(form_urlencoded::byte_serialize(value.as_bytes())))
}

pub(crate) enum Listed<'a> {
    Object(Encoded<'a>),
    /// The next page has been requested, and its objects follow.
    EndOfPage,
    End(ResourceVersion),
}

pub(crate) struct Pager {
    api: Api,
    url: String,
    accept: &'static str,
    page: Page,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    /// The token that requests the next page. It is empty on the last page.
    #[serde(default)]
    r#continue: String,
}

struct Page {
    meta: ListMeta,
    items: Items,
}

enum Items {
    Json {
        items: Vec<Box<RawValue>>,
        consumed: usize,
    },
    /// Decoded as it arrives, because the server's cache answers with a single page however large
    /// the cluster is. The page ends at the stream's position `end`.
    Protobuf {
        stream: Stream,
        end: usize,
    },
}

impl Pager {
    /// Requests the first page. With `from_cache` the list may be out of date.
    pub async fn start(
        api: &Api,
        collection: &str,
        selectors: &str,
        accept: &'static str,
        from_cache: bool,
    ) -> Result<Self, RequestError> {
        let url = format!("{collection}?limit={PAGE_SIZE}{selectors}");
        let first = format!("{url}{}", if from_cache { "&resourceVersion=0" } else { "" });
        let page = Page::request(api, &first, accept).await?;
        Ok(Self { api: api.clone(), url, accept, page })
    }

    pub async fn next(&mut self) -> Result<Listed<'_>, RequestError> {
        if let Some(length) = self.page.advance().await? {
            return self.page.take(length).await.map(Listed::Object);
        }
        let ListMeta { resource_version, r#continue } = &self.page.meta;
        if r#continue.is_empty() {
            return Ok(Listed::End(ResourceVersion(resource_version.parse().unwrap_or_default())));
        }
        let url = format!("{}{}", self.url, parameter("continue", r#continue));
        self.page = Page::request(&self.api, &url, self.accept).await?;
        Ok(Listed::EndOfPage)
    }
}

impl Page {
    async fn request(api: &Api, url: &str, accept: &str) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        struct JsonPage {
            metadata: ListMeta,
            items: Option<Vec<Box<RawValue>>>,
        }
        let mut stream = api.stream(url, accept, PAGE_TIMEOUT).await?;
        if !stream.is_protobuf() {
            let JsonPage { metadata, items } = read::parse(stream.read_to_end().await?)?;
            let items = Items::Json { items: items.unwrap_or_default(), consumed: 0 };
            return Ok(Self { meta: metadata, items });
        }
        if stream.take(MAGIC.len()).await? != MAGIC {
            return Err(RequestError::local(protobuf::malformed()));
        }
        let end = loop {
            match stream.field_header().await? {
                (protobuf::ENVELOPE_PAYLOAD, length) => {
                    break stream.position().saturating_add(length);
                }
                (_, length) => stream.take(length).await?,
            };
        };
        Ok(Self { meta: ListMeta::default(), items: Items::Protobuf { stream, end } })
    }

    /// Moves to the next object, and returns its length. `None` at the end of the page.
    async fn advance(&mut self) -> Result<Option<usize>, RequestError> {
        match &mut self.items {
            Items::Json { items, consumed } => Ok(items.get(*consumed).map(|it| it.get().len())),
            Items::Protobuf { stream, end } => {
                while stream.position() < *end {
                    let (number, length) = stream.field_header().await?;
                    if number != METADATA_FIELD {
                        return Ok(Some(length));
                    }
                    self.meta = protobuf::decode(stream.take(length).await?, protobuf::LIST_META)
                        .map_err(RequestError::local)?;
                }
                // Reading to the end lets the connection be used again.
                stream.read_to_end().await?;
                Ok(None)
            }
        }
    }

    /// Consumes the object that [`Self::advance`] has found.
    async fn take(&mut self, length: usize) -> Result<Encoded<'_>, RequestError> {
        match &mut self.items {
            Items::Json { items, consumed } => {
                *consumed += 1;
                Ok(Encoded::Json(items.get(*consumed - 1).map_or("", |item| item.get())))
            }
            Items::Protobuf { stream, .. } => stream.take(length).await.map(Encoded::Protobuf),
        }
    }
}
