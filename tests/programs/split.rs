//! split ROUNDS: spends three quarters of its time in `hot`, and a quarter in `cold`.

use std::hint::black_box;

#[inline(always)]
fn work(steps: u32) {
    let step =
        |value: u64, _| (value ^ value >> 7).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    black_box((0..steps).fold(black_box(0), step));
}

#[inline(never)]
fn hot() {
    work(9_000_000);
}

#[inline(never)]
fn cold() {
    work(3_000_000);
}

fn main() {
    for _ in 0..std::env::args().nth(1).and_then(|it| it.parse().ok()).unwrap_or(1) {
        hot();
        cold();
    }
}
