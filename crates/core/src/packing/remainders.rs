//! What the rest of a card is worth, given the slices that pods ask for.
//!
//! This is the dual of the cutting-stock problem, smoothed. Each size of slice has a price, and a
//! remainder is worth the most expensive set of slices that fits in it. Prices are fitted until cards
//! filled with such sets would hold the sizes in the proportions in which they arrive. So a slice
//! that leaves a gap which nothing fills comes to cost the gap too, and one that fits in gaps of
//! which there are plenty costs next to nothing.

/// Cards are measured in hundredths.
pub(super) const STEPS: usize = 100;

/// Sets of slices whose prices are within about this share of a card count as equally good.
const SMOOTHING: f64 = 0.015;
const ROUNDS: usize = 24;
/// The part of a remainder's worth that goes by its size alone, for sizes that nobody has seen.
const SIZE_WEIGHT: f64 = 0.1;

type ByStep = [f64; STEPS + 1];

/// By hundredths left, from nothing to 1 for an idle card.
#[derive(Debug)]
pub(super) struct Remainders([f32; STEPS + 1]);

struct Size {
    steps: usize,
    /// Its share of the slices that arrive.
    share: f64,
    /// e to the power of its price over [`SMOOTHING`].
    weight: f64,
}

/// Rounds down, sizes and remainders alike, so that what fits exactly is seen to fit.
pub(super) fn steps(share: f32) -> usize {
    STEPS.min((share * STEPS as f32 + 0.001) as usize)
}

impl Remainders {
    /// `slices` are shares of a card, each with how often it is asked for.
    pub fn fitted(slices: impl Iterator<Item = (f32, f32)>) -> Self {
        let mut counts = [0.0; STEPS + 1];
        slices.for_each(|(share, count)| counts[steps(share).max(1)] += f64::from(count));
        let all: f64 = counts.iter().sum();
        let size = |steps: usize| {
            let share = counts[steps] / all;
            Size { steps, share, weight: share * (part(steps) / SMOOTHING).exp() }
        };
        let mut sizes: Vec<Size> = (1..=STEPS).filter(|at| counts[*at] > 0.0).map(size).collect();
        if sizes.is_empty() {
            return Self(std::array::from_fn(|left| part(left) as f32));
        }
        for _ in 0..ROUNDS {
            reprice(&mut sizes);
        }
        let value = fillings(&sizes).map(f64::ln);
        let blend =
            |left| (1.0 - SIZE_WEIGHT) * value[left] / value[STEPS] + SIZE_WEIGHT * part(left);
        Self(std::array::from_fn(|left| blend(left) as f32))
    }

    /// The worth of this share of a card.
    pub fn of(&self, share: f32) -> f32 {
        self.0[steps(share)]
    }
}

fn part(steps: usize) -> f64 {
    steps as f64 / STEPS as f64
}

/// For each remainder, the summed weights of all the ways to fill some of it.
fn fillings(sizes: &[Size]) -> ByStep {
    let mut ways = [1.0; STEPS + 1];
    for left in 1..=STEPS {
        let fitting = sizes.iter().take_while(|size| size.steps <= left);
        ways[left] += fitting.map(|size| size.weight * ways[left - size.steps]).sum::<f64>();
    }
    ways
}

/// Raises the price of the sizes that filled cards hold too few of, and keeps a card's at 1.
fn reprice(sizes: &mut [Size]) {
    let ways = fillings(sizes);
    let (mut reached, mut held): (ByStep, ByStep) = ([0.0; STEPS + 1], [0.0; STEPS + 1]);
    reached[STEPS] = 1.0;
    for left in (1..=STEPS).rev() {
        let chance = reached[left] / ways[left];
        for size in sizes.iter().take_while(|size| size.steps <= left) {
            let taken = chance * size.weight * ways[left - size.steps];
            held[size.steps] += taken;
            reached[left - size.steps] += taken;
        }
    }
    let all: f64 = held.iter().sum();
    let drift = 1.0 / SMOOTHING - ways[STEPS].ln();
    for size in sizes {
        let shortfall = size.share * all / held[size.steps];
        // A card holds many of a small size, so a full step in its price would overshoot.
        let damping = part(size.steps).min(0.5);
        size.weight *= shortfall.powf(damping) * (drift * part(size.steps)).exp();
    }
}
