//! The fields under `dra`.

use berth_engine::ClaimAlignment;

use super::fields::{FieldError, Fields};

const ALIGNMENTS: [(&str, ClaimAlignment); 3] = [
    ("preferred", ClaimAlignment::Preferred),
    ("required", ClaimAlignment::Required),
    ("none", ClaimAlignment::None),
];

pub(super) fn take(fields: &mut Fields) -> Result<ClaimAlignment, FieldError> {
    let mut dra = fields.section("dra")?;
    let alignment = dra.choice("alignment", &ALIGNMENTS)?.unwrap_or_default();
    dra.refuse_unknown()?;
    Ok(alignment)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(settings: Value) -> Result<ClaimAlignment, String> {
        take(&mut Fields::new(settings.as_object().unwrap().clone())).map_err(|error| error.to_string())
    }

    #[test]
    fn no_pod_waits_for_its_claims_unless_that_is_asked_for() {
        assert_eq!(read(json!({})), Ok(ClaimAlignment::Preferred));
        assert_eq!(read(json!({"dra": {"alignment": "required"}})), Ok(ClaimAlignment::Required));
        let error = read(json!({"dra": {"alignment": "strict"}})).unwrap_err();
        assert!(error.starts_with("dra.alignment: ") && error.contains("required"), "{error}");
    }
}
