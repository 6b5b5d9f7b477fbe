//! An upload, as `multipart/form-data`.

use std::convert::Infallible;

use futures_util::stream;
use hyper::{body::Bytes, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};

use super::{
    error::ApiError,
    fields::Fields,
    http::{self, Request},
};

/// OpenAI's 25 MiB for the file, and room for the rest of the form.
const MOST_FORM_BYTES: u64 = 27_000_000;

/// The file, and the other fields as they would be in JSON.
pub async fn read(request: Request) -> Result<(Bytes, Fields), ApiError> {
    let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = multer::parse_boundary(kind.unwrap_or_default())
        .map_err(|_| http::malformed("it is not multipart/form-data"))?;
    let body = http::read(request.into_body(), MOST_FORM_BYTES).await?;
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let (mut file, mut fields) = (None, Map::new());
    while let Some(part) = parts.next_field().await.map_err(http::malformed)? {
        let name = part.name().unwrap_or_default().to_owned();
        if name == "file" {
            if file.replace(part.bytes().await.map_err(http::malformed)?).is_some() {
                return Err(ApiError::invalid("file", "is given twice"));
            }
            continue;
        }
        let text = part.text().await.map_err(http::malformed)?;
        let value = match &*name {
            _ if text.is_empty() => Value::Null,
            "temperature" => text.parse().map_or(json!(text), |number: f64| json!(number)),
            "stream" => text.to_lowercase().parse().map_or(json!(text), Value::Bool),
            _ => json!(text),
        };
        match name.strip_suffix("[]").map(|list| fields.entry(list).or_insert(json!([]))) {
            Some(Value::Array(items)) => items.push(value),
            _ => drop(fields.insert(name, value)),
        }
    }
    Ok((file.ok_or_else(|| ApiError::missing("file"))?, Fields::new(fields)))
}
