use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::*;

const INNER: Keep = Keep::Fields(&[("a", Keep::All), ("b", Keep::Fields(&[("a", Keep::All)]))]);
const ITEM: Keep =
    Keep::Fields(&[("a", INNER), ("b", Keep::UpTo(9999, &INNER)), ("c", Keep::UpTo(12, &Keep::All))]);
const ROOT: Keep = Keep::Fields(&[("a", Keep::Items(&ITEM)), ("b", ITEM)]);

#[test]
fn any_split_of_any_object_gives_what_filtering_the_parsed_value_would() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let items: Vec<_> = (0..random.usize(..4)).map(|_| value(&mut random, 4)).collect();
        let object = json!({"a": items, "b": value(&mut random, 4), "z": value(&mut random, 3)});
        let text = if random.bool() { format!("{object:#}") } else { object.to_string() };

        let bytes = |value: Value| value.to_string().into_bytes();
        let mut expected: Vec<_> =
            items.iter().map(|item| Piece::Item(bytes(prune(item, &ITEM, true)))).collect();
        expected.push(Piece::Object(bytes(json!({"a": [], "b": prune(&object["b"], &ITEM, false)}))));
        assert_eq!(run(Filter::new(&ROOT), text.as_bytes(), random.usize(1..40)), Ok(expected), "{text}");
    }
}

#[test]
fn a_field_over_its_cap_becomes_null_and_the_fields_after_it_are_kept() {
    let text = json!({"b": {"b": [{"b": {"a": "x".repeat(10_000), "z": 1}}, {}], "c": 2}}).to_string();
    let expected = Piece::Object(br#"{"b":{"b":null,"c":2}}"#.into());
    assert_eq!(run(Filter::new(&ROOT), text.as_bytes(), 100), Ok(vec![expected]));
}

#[test]
fn no_garbage_causes_a_panic() {
    let long = format!("\"{}\"", "x".repeat(9990));
    let tokens = [
        "{", "{", "}", "[", "]", ",", ":", "\"a\":", "\"b\":", "\"c\":", "\"z\":", "\"", "\\", "1234567",
        &long,
    ];
    for seed in 0..10_000 {
        let mut random = Rng::with_seed(seed);
        let text: String = (0..30).map(|_| tokens[random.usize(..tokens.len())]).collect();
        let _ = run(Filter::new(&ROOT), format!("{{{text}").as_bytes(), 700);
    }
}

#[test]
fn skipped_content_is_not_stored_however_long_or_deep() {
    for start in [r#"{"z":""#, r#"{"z":"#, r#"{"b":{"c":"#] {
        let mut filter = Filter::new(&ROOT);
        filter.feed(&mut start.as_bytes()).unwrap();
        assert_eq!(filter.feed(&mut &[b'['; 100_000][..]), Ok(None));
        assert!(filter.kept.capacity() < 100 && filter.levels.len() < 3, "{start}");
    }
}

#[test]
fn what_cannot_be_filtered_is_refused() {
    let long_key = format!("{{\"{}", "k".repeat(MAX_PIECE_BYTES));
    for (text, error) in [
        ("<html>", FilterError::NotAnObject),
        ("{\"z\":[\n{}\n", FilterError::UnfinishedLine),
        ("{\"z\":\"cut\n{}\n", FilterError::UnfinishedLine),
        (&long_key, FilterError::TooLarge),
    ] {
        assert_eq!(run(Filter::new(&ROOT).one_per_line(), text.as_bytes(), 4096), Err(error));
    }
}

fn run(mut filter: Filter, text: &[u8], chunk_bytes: usize) -> Result<Vec<Piece>, FilterError> {
    let mut pieces = Vec::new();
    for mut chunk in text.chunks(chunk_bytes) {
        while let Some(piece) = filter.feed(&mut chunk)? {
            pieces.push(piece);
        }
    }
    Ok(pieces)
}

fn value(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 3 } else { 8 }) {
        0 => random.u16(..).into(),
        1 => Value::Null,
        2 => (0..random.u8(..6))
            .filter_map(|_| random.choice(['"', '\\', '{', ']', ',', ':', ' ', 'é']))
            .collect::<String>()
            .into(),
        3 => (0..random.u8(..3)).map(|_| value(random, depth - 1)).collect(),
        _ => {
            let mut field = |key: &str| random.bool().then(|| (key.to_owned(), value(random, depth - 1)));
            ["\"", "a", "b", "c", "z"].into_iter().filter_map(&mut field).collect::<Map<_, _>>().into()
        }
    }
}

fn prune(value: &Value, keep: &Keep, in_array: bool) -> Value {
    match (keep, value) {
        (Keep::UpTo(bytes, keep), _) => Some(prune(value, keep, false))
            .filter(|kept| kept.to_string().len() <= *bytes)
            .unwrap_or_default(),
        (Keep::Fields(_), Value::Array(all)) if !in_array => {
            all.iter().map(|one| prune(one, keep, true)).collect()
        }
        (Keep::Fields(fields), Value::Object(all)) => fields
            .iter()
            .filter_map(|(name, keep)| Some((*name, prune(all.get(*name)?, keep, false))))
            .collect(),
        _ => value.clone(),
    }
}
