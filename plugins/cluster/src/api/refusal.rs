//! The API server's account of an error.

use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use http::response::Parts;
use serde::Deserialize;

use super::Cause;

/// Messages go to the log, and a proxy's error page can be long.
const MAX_MESSAGE_CHARS: usize = 1000;

/// An answer other than success, or an error inside a watch.
#[derive(Debug, thiserror::Error)]
#[error("{message} (status {})", code.as_u16())]
pub(crate) struct Refusal {
    pub(crate) code: StatusCode,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) causes: Vec<StatusCause>,
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct StatusCause {
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    reason: Option<String>,
    message: Option<String>,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    causes: Vec<StatusCause>,
    retry_after_seconds: Option<u64>,
}

impl Refusal {
    pub(super) fn new(head: &Parts, body: &[u8]) -> Self {
        let refusal = Self::from_status(body);
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(Duration::from_secs).max(refusal.retry_after);
        Self { code: head.status, retry_after, ..refusal }
    }

    /// Reads a `Status` object. Any other text becomes the message.
    pub(crate) fn from_status(text: &[u8]) -> Self {
        let Status { code, reason, message, details } = serde_json::from_slice(text).unwrap_or_default();
        let message = message.unwrap_or_else(|| String::from_utf8_lossy(text).into());
        let printable = message.trim().chars().map(|char| if char.is_control() { ' ' } else { char });
        let Details { causes, retry_after_seconds } = details.unwrap_or_default();
        Self {
            code: StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            reason: reason.unwrap_or_default(),
            message: printable.take(MAX_MESSAGE_CHARS).collect(),
            causes,
            retry_after: retry_after_seconds.map(Duration::from_secs),
        }
    }

    pub(crate) fn of(cause: &Cause) -> Option<&Self> {
        cause.downcast_ref()
    }

    pub(crate) fn code_of(cause: &Cause) -> Option<StatusCode> {
        Self::of(cause).map(|refusal| refusal.code)
    }
}
