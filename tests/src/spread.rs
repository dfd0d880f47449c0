//! How benchmarks show repeated figures.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Spread {
    least: f64,
    pub median: f64,
    most: f64,
}

impl Spread {
    /// # Panics
    /// With no figure.
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut figures = Vec::from_iter(figures);
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        Self { least: figures[0], median: figures[last / 2].midpoint(figures[last.div_ceil(2)]), most: figures[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.1} ({:.1}–{:.1})", self.median, self.least, self.most)
    }
}
