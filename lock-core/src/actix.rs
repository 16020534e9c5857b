//! Errors as responses of actix-web, which has its own version of `http`.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};

use crate::LockError;
use crate::problem::{describe, problem};

/// The statuses and bodies of the layer. They show no key, owner or store address.
impl ResponseError for LockError {
    fn status_code(&self) -> StatusCode {
        let status = StatusCode::from_u16(describe(self).0.as_u16());
        status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let (head, body) = problem(self).into_parts();
        let mut response = HttpResponse::build(self.status_code());
        for (name, value) in &head.headers {
            response.insert_header((name.as_str(), value.as_bytes()));
        }
        response.body(body)
    }
}
