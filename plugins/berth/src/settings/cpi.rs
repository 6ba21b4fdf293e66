//! The fields under `cpi`.

use std::path::PathBuf;
use std::time::Duration;

use berth_cpi::{Action, Counters, Response};

use super::fields::{FieldError, Fields};

/// Anything shorter would measure berth itself.
const SHORTEST: Duration = Duration::from_millis(100);

/// How containers are measured, and what is done about noisy neighbours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cpi {
    pub(crate) counters: Counters,
    pub(crate) window: Duration,
    pub(crate) interval: Duration,
    pub(crate) budget: usize,
    pub(crate) response: Response,
    pub(crate) rehearsal: Option<PathBuf>,
}

impl Default for Cpi {
    fn default() -> Self {
        Self {
            counters: Counters::Hardware,
            window: Duration::from_secs(10),
            interval: Duration::from_secs(60),
            budget: 2048,
            response: Response::default(),
            rehearsal: None,
        }
    }
}

pub(super) fn take(fields: &mut Fields) -> Result<Cpi, FieldError> {
    let (mut fields, default) = (fields.section("cpi")?, Cpi::default());
    // Tools that follow YAML 1.1, such as Helm, rewrite a bare `off` as false.
    let counters = [
        ("hardware", Counters::Hardware),
        ("software", Counters::Software),
        ("off", Counters::Off),
        ("false", Counters::Off),
    ];
    let actions = [("report", Action::Report), ("throttle", Action::Throttle), ("evict", Action::Evict)];
    let interval = fields.duration("interval", SHORTEST)?.unwrap_or(default.interval);
    let budget = fields.text("descriptorBudget")?.map(|text| {
        let budget = text.parse().ok().filter(|&budget| budget >= 2);
        budget.ok_or_else(|| {
            fields.error(
                "descriptorBudget",
                format!("\"{text:.60}\" is not allowed; write a whole number from 2 up"),
            )
        })
    });
    let cpi = Cpi {
        budget: budget.transpose()?.unwrap_or(default.budget),
        counters: fields.choice("counters", &counters)?.unwrap_or(default.counters),
        window: fields.duration("window", SHORTEST)?.unwrap_or(default.window.min(interval)),
        interval,
        response: Response {
            action: fields.choice("response", &actions)?.unwrap_or(default.response.action),
            dry_run: fields.switch("dryRun")?.unwrap_or(default.response.dry_run),
            throttle_for: fields.duration("throttleFor", SHORTEST)?.unwrap_or(default.response.throttle_for),
            eviction_interval: fields
                .duration("evictionInterval", SHORTEST)?
                .unwrap_or(default.response.eviction_interval),
        },
        rehearsal: fields.parse("rehearsalFile")?,
    };
    fields.refuse_unknown()?;
    if cpi.window > cpi.interval {
        return Err(
            fields.error("window", format!("is longer than the interval; write at most {:?}", cpi.interval))
        );
    }
    Ok(cpi)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(cpi: Value) -> Result<Cpi, String> {
        take(&mut Fields::new([("cpi".to_owned(), cpi)].into_iter().collect()))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn durations_are_read_as_kubernetes_writes_them_and_the_window_shrinks_with_the_interval() {
        let cpi = read(
            json!({"interval": "1500ms", "throttleFor": "1m30s", "counters": false, "response": "evict"}),
        )
        .unwrap();
        assert_eq!(
            [cpi.window, cpi.interval, cpi.response.throttle_for].map(|time| time.as_millis()),
            [1500, 1500, 90_000]
        );
        assert!(matches!((cpi.counters, cpi.response.action), (Counters::Off, Action::Evict)));
    }

    #[test]
    fn a_bad_field_is_named_with_its_remedy() {
        for (cpi, message) in [
            (json!({"window": 10}), "cpi.window: \"10\" is not allowed; write a duration"),
            (json!({"window": "2m"}), "cpi.window: is longer than the interval; write at most 60s"),
            (
                json!({"descriptorBudget": 1}),
                "cpi.descriptorBudget: \"1\" is not allowed; write a whole number",
            ),
            (json!({"dryrun": true}), "cpi.dryrun: unknown key; did you mean dryRun?"),
        ] {
            let error = read(cpi).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
