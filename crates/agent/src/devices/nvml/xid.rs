//! What an Xid, the driver's report of an error, means for its card. This follows NVIDIA's catalogue.

use super::faults::Fault;

/// A program has caused these, and restarting it is enough. After 109 the catalogue also asks for a
/// reset, but any tenant could then take a card out; the driver says so itself when it needs one.
const CAUSED_BY_A_PROGRAM: [u64; 7] = [13, 31, 43, 45, 68, 94, 109];
const HARMLESS: [u64; 3] = [63, 92, 121];
const NEED_A_RESET: [u64; 13] = [46, 62, 64, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158];

/// `None` if the card stays in service.
pub(super) fn fault(xid: u64) -> Option<Fault> {
    let (reason, needs_reset) = match xid {
        _ if CAUSED_BY_A_PROGRAM.contains(&xid) || HARMLESS.contains(&xid) => return None,
        _ if NEED_A_RESET.contains(&xid) => (format!("Xid {xid}: it needs a reset"), true),
        48 => ("Xid 48: a double-bit memory error".to_owned(), false),
        79 => ("Xid 79: it has fallen off the bus".to_owned(), false),
        _ => (format!("Xid {xid}"), false),
    };
    Some(Fault { reason, needs_reset })
}

#[cfg(test)]
mod tests {
    use nvml_wrapper::error::NvmlError;
    use stowage_api::protocol::agent::needs_reset;

    use super::*;

    #[test]
    fn the_scheduler_can_tell_by_the_reason_that_a_card_needs_a_reset() {
        assert!(
            NEED_A_RESET
                .into_iter()
                .chain([48, 79])
                .all(|xid| needs_reset(&fault(xid).unwrap().reason))
        );
        assert!(
            needs_reset(&NvmlError::GpuLost.to_string())
                && needs_reset(&NvmlError::ResetRequired.to_string())
        );
        assert!(!needs_reset(&fault(999).unwrap().reason));
    }
}
