//! Every answer that is no success, as RFC 9457 has it.

use std::{borrow::Cow, fmt};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use garenne::{Error, ErrorKind};
use serde_json::json;

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub code: Cow<'static, str>,
    pub detail: String,
    pub may_have_arrived: bool,
}

impl Problem {
    /// One that is found before anything is sent.
    pub fn new(status: StatusCode, code: &'static str, detail: impl fmt::Display) -> Self {
        Self {
            status,
            code: code.into(),
            detail: detail.to_string(),
            may_have_arrived: false,
        }
    }

    pub fn invalid(detail: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_EVENT", detail)
    }

    pub fn too_large(detail: impl fmt::Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "INVALID_EVENT", detail)
    }

    pub fn unsupported(detail: impl fmt::Display) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "INVALID_EVENT", detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidEvent | ErrorKind::SchemaMismatch => StatusCode::BAD_REQUEST,
            ErrorKind::NotDeclared | ErrorKind::Amqp(403) => StatusCode::FORBIDDEN,
            ErrorKind::Amqp(404) => StatusCode::NOT_FOUND,
            ErrorKind::Amqp(406) => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::UnroutableEvent => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::PublishNotConfirmed | ErrorKind::StopTimeout => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self {
            status,
            code: error.code(),
            detail: error.to_string(),
            may_have_arrived: error.kind() == ErrorKind::PublishNotConfirmed,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "code": self.code,
            "detail": self.detail,
            "mayHaveArrived": self.may_have_arrived,
        });
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status, content_type, body.to_string()).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            let one_second = HeaderValue::from(1);
            let headers = response.headers_mut();
            headers.insert(header::RETRY_AFTER, one_second);
        }
        response
    }
}
