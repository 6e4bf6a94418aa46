//! Times as people type them.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// `30s`, `500ms`, `1m30s`, `2h`; a bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let bare = text.parse::<f64>().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match bare.or_else(|| humantime::parse_duration(&text).ok()) {
        Some(time) if time.is_zero() || time > LONGEST => Err("it must be more than 0 and at most a year".into()),
        Some(time) => Ok(time),
        None => Err("give a time such as 30s, 500ms or 2m".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_forms_and_refuses_the_rest() {
        let milliseconds = |text| parse(text).ok().map(|time| time.as_millis());
        assert_eq!(
            ["5", "1.5", " 30S", "500ms", "1m30s"].map(milliseconds),
            [5000, 1500, 30_000, 500, 90_000].map(Some)
        );
        assert_eq!(["", "0", "-1", "soon", "nan", "1e30", "9999y"].map(milliseconds), [None; 7]);
    }
}
