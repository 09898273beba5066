//! Text from outside.

/// A bandwidth such as `307.2` or `307.2 GB/s`, in bytes a second.
pub fn gigabytes(text: &str) -> Result<f64, String> {
    let number = text.trim().to_ascii_lowercase().trim_end_matches("gb/s").trim().parse::<f64>();
    let number = number.ok().filter(|it| (0.1..1e5).contains(it));
    number.map(|it| it * 1e9).ok_or("give one socket's gigabytes a second, as in 307.2".into())
}
