//! Enforces a container's share of a card's time.
//!
//! A launch is charged at once for the time that its kernel took before ([`estimates`]), and the
//! charge is corrected when CUDA events around it have measured it ([`timer`]). Events go around
//! single launches and never around a batch, so the gaps between launches cost nothing. A container
//! that has used more than its share sleeps before its next launch ([`budget`]), and containers on
//! one card launch in turns, so that none is charged for another's time ([`turns`]).
//!
//! A launch waits for the clock and never for the card. So the limiter cannot deadlock kernels that
//! wait for later launches, as those of collective operations do.

mod budget;
mod estimates;
mod throttle;
mod timer;
mod turns;

pub use estimates::KernelKey;
pub use throttle::Throttle;

use self::throttle::LaunchDecision;
use crate::driver::types::Stream;
use crate::driver::{Outcome, cuda};
use crate::hooks::Call;
use crate::session::Session;
use crate::sys;

pub fn launch(
    session: &'static Session,
    call: Call<'_>,
    kernel_key: KernelKey,
    stream: Stream,
) -> Outcome {
    // A launch that is being captured does not run now. It is charged when its graph is launched.
    if cuda::is_capturing(stream) {
        return call.pass_on();
    }
    let Ok(card) = cuda::device_of(stream).and_then(|device| session.card(device)) else {
        return call.pass_on();
    };
    loop {
        let admission = card.throttle.lock().decide(kernel_key, stream);
        match admission {
            LaunchDecision::Wait(span) => sys::sleep(span),
            LaunchDecision::Go => return call.pass_on(),
            LaunchDecision::Time(mut timed_launch) => {
                let outcome = timed_launch.around(stream, || call.pass_on());
                card.throttle.lock().await_result(timed_launch);
                return outcome;
            }
        }
    }
}
