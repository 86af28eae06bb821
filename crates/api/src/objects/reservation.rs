//! Koordinator's Reservation.

use jiff::Timestamp;
use serde_json::Value;

use super::{LabelSelector, Meta, Pod, Taint, Text};

slim! {
    struct Reservation {
        metadata: Meta,
        spec: ReservationSpec,
        status: Value,
    }

    struct ReservationSpec {
        template: Pod,
        owners: Vec<ReservationOwner>,
        ttl: Text,
        expires: Option<Timestamp>,
        allocate_once: Option<bool>,
        allocate_policy: Text,
        unschedulable: bool,
        taints: Vec<Taint>,
        pre_allocation: bool,
    }

    struct ReservationOwner {
        object: Option<OwnerObject>,
        controller: Option<OwnerObject>,
        label_selector: Option<LabelSelector>,
    }

    struct OwnerObject {
        kind: Text,
        namespace: Text,
        name: Text,
        uid: Text,
    }
}
