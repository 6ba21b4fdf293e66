//! The fields under `queue` and `rescue`.

use std::time::Duration;

use berth_engine::QueueSettings;

use super::fields::{FieldError, Fields};

const RESCUE_AFTER: Duration = Duration::from_secs(300);

/// The kubelet tries a refused container about this often, so a shorter wait tells nothing.
const SHORTEST_WAIT: Duration = Duration::from_secs(10);

pub(super) fn take(fields: &mut Fields) -> Result<QueueSettings, FieldError> {
    let (mut queue, mut rescue) = (fields.section("queue")?, fields.section("rescue")?);
    let mut settings = QueueSettings::default();
    settings.max_hold = queue.duration("maxHold", Duration::ZERO)?.unwrap_or(settings.max_hold);
    let after = rescue.duration("after", SHORTEST_WAIT)?.unwrap_or(RESCUE_AFTER);
    settings.rescue_after = rescue.switch("enabled")?.unwrap_or(false).then_some(after);
    settings.is_dry_run = rescue.switch("dryRun")?.unwrap_or(false);
    queue.refuse_unknown()?;
    rescue.refuse_unknown()?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(settings: Value) -> Result<(u64, Option<u64>, bool), String> {
        let read = take(&mut Fields::new(settings.as_object().unwrap().clone()))
            .map_err(|error| error.to_string())?;
        Ok((read.max_hold.as_secs(), read.rescue_after.map(|after| after.as_secs()), read.is_dry_run))
    }

    #[test]
    fn nothing_is_evicted_unless_rescue_is_enabled() {
        assert_eq!(read(json!({})), Ok((3600, None, false)));
        assert_eq!(read(json!({"rescue": {"after": "1m"}, "queue": {"maxHold": 0}})), Ok((0, None, false)));
        assert_eq!(read(json!({"rescue": {"enabled": true}})), Ok((3600, Some(300), false)));
        assert_eq!(
            read(json!({"rescue": {"enabled": "true", "after": "1m30s", "dryRun": true}})),
            Ok((3600, Some(90), true))
        );
    }

    #[test]
    fn a_bad_field_is_named_with_its_remedy() {
        for (settings, message) in [
            (
                json!({"rescue": {"after": 300}}),
                "rescue.after: \"300\" is not allowed; write a duration from 10s",
            ),
            (json!({"rescue": true}), "rescue: is not a set of fields"),
            (json!({"rescue": {"enable": true}}), "rescue.enable: unknown key; did you mean enabled?"),
            (
                json!({"queue": {"maxHold": "2d"}}),
                "queue.maxHold: \"2d\" is not allowed; write a duration from 0s to 24h",
            ),
        ] {
            let error = read(settings).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
