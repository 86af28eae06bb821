use super::remainders::Remainders;
use super::sample::Sample;
use crate::intern::Interner;
use crate::model::{Resources, Shape};

#[test]
fn a_gap_is_worth_what_can_fill_it() {
    let value = Remainders::fitted([(0.8, 10.0), (0.47, 10.0), (1.0, 5.0)].into_iter());
    assert!(value.of(0.2) < 0.03, "nothing is that small: {value:?}");
    assert!((0.45..0.55).contains(&value.of(0.53)), "half of a pair: {value:?}");
    assert!(value.of(0.8) > 0.95, "as good as an idle card: {value:?}");

    let value = Remainders::fitted([(0.8, 10.0), (0.2, 40.0)].into_iter());
    assert!((0.15..0.25).contains(&value.of(0.2)), "now it is wanted: {value:?}");
}

#[test]
fn more_of_a_card_is_never_worth_less_whatever_the_mix() {
    for (first, second, odds) in
        (0..=100).step_by(3).flat_map(|a| [(a, 100, 1.0), (a, 1, 2000.0), (a, 101 - a, 0.001)])
    {
        let slices = [(first as f32 / 100.0, 1.0), (second as f32 / 100.0, odds)];
        let value = Remainders::fitted(slices.into_iter());
        let curve: Vec<f32> = (0..=100).map(|left| value.of(left as f32 / 100.0)).collect();
        assert!(curve.is_sorted() && (curve[0], curve[100]) == (0.0, 1.0), "{slices:?}: {curve:?}");
    }
}

/// The share of the second shape after 10,000 pods of one and 10,000 of another.
fn share_of_the_later(epoch: usize) -> f32 {
    let (mut shapes, mut sample) = (Interner::default(), Sample::default());
    for number in 0..20_000 {
        let requests = Resources::from_iter([("cpu", number as i128 / 10_000)]);
        sample.offer(&shapes.intern(Shape { requests, ..Shape::default() }));
        if number % epoch == 0 {
            sample.take_mix();
        }
    }
    let mix = sample.take_mix();
    mix[1].1 / (mix[0].1 + mix[1].1)
}

#[test]
fn the_sample_follows_a_mix_that_drifts() {
    assert!(share_of_the_later(100) > 0.98);
}

#[test]
fn the_order_in_which_running_pods_are_listed_does_not_matter() {
    assert!((0.45..0.55).contains(&share_of_the_later(usize::MAX)));
}
