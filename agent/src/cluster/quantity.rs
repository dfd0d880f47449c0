//! Kubernetes quantities as numbers.

use serde_json::Value;

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// In thousandths, which is as finely as the kubelet counts.
pub fn millis(quantity: &Value) -> Option<u128> {
    let units = match quantity.as_str() {
        None => quantity.as_f64()?,
        Some(text) => {
            let suffixed = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
            let (number, factor) = suffixed.unwrap_or((text, 1.0));
            number.parse::<f64>().ok()? * factor
        }
    };
    Some((units * 1000.0).round() as u128)
}
