use stowage_core::model::{Attribute, Capacity, Device, PoolId};

use super::{Selectors, TOO_COSTLY};

fn device(index: i64) -> Device {
    let attributes = [
        ("d.io/driverVersion", Attribute::Version("8.1.0".into())),
        ("d.io/index", Attribute::Int(index)),
        ("d.io/model", Attribute::Text("NVIDIA A100".into())),
        ("other.io/rdma", Attribute::Bool(true)),
    ];
    Device {
        pool: PoolId { driver: "d.io".into(), name: "p".into() },
        attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
        capacities: vec![Capacity {
            name: "memory".into(),
            total: (40 << 30) * 1000,
            ..Capacity::default()
        }],
        ..Device::default()
    }
}

/// `A` stands for the attributes of the driver's domain, and `MEMORY` for its capacity.
fn verdict(text: &str) -> Result<bool, String> {
    let text = text
        .replace("A.", "device.attributes['d.io'].")
        .replace("MEMORY", "device.capacity['d.io'].memory");
    Selectors::default()
        .compile(&text.into())?
        .matches(&device(3))
        .map_err(|cause| cause.to_string())
}

#[test]
fn what_kubernetes_finds_true_is_true() {
    for text in [
        "device.driver == 'd.io' && !device.allowMultipleAllocations",
        "device.attributes['other.io'].rdma && A.index > 2.5 && A.index != '3'",
        "!('none.io' in device.attributes) && size(device.attributes['none.io']) == 0",
        "!has(A.nothing) && !has(device.attributes['none.io'].x) && A.?nothing.orValue(1) == 1",
        "A.nothing || true",
        "!(A.nothing && false)",
        "MEMORY == quantity('40960Mi') && MEMORY.compareTo(quantity('40G')) == 1",
        "MEMORY.isGreaterThan(quantity('1Gi')) && MEMORY.sub(1).isLessThan(MEMORY)",
        "MEMORY.add(quantity('1Gi')).asInteger() == 44023414784 && !quantity('1m').isInteger()",
        "sign(quantity('-1')) == -1 && quantity('1500m').asApproximateFloat() == 1.5 && !isQuantity('1GB')",
        "A.driverVersion == semver('8.1.0+build') && A.driverVersion.isGreaterThan(semver('8.1.0-rc.1'))",
        "A.driverVersion.major() == 8 && A.driverVersion.minor() == 1 && A.driverVersion.patch() == 0",
        "semver('v08.1', true).compareTo(A.driverVersion) == 0 && !isSemver('8.1') && isSemver('8.1', true)",
        "A.model.lowerAscii().matches('^.*a100.*$') && A.model.find('[0-9]+') == '100'",
        r"A.model.matches('^\\w{1,20} \\w{1,20}$')",
        "A.model.findAll('[A-Z]+') == ['NVIDIA', 'A'] && A.model.split(' ')[1] == 'A100'",
        "cel.bind(own, device.attributes['d.io'], own.index in [1, 3] && sets.contains([1, 3], [own.index]))",
        "device.attributes.exists(domain, device.attributes[domain].exists(name, name == 'rdma'))",
        "device.attributes['d.io'].exists(name, value, name == 'index' && value == 3)",
    ] {
        assert_eq!(verdict(text), Ok(true), "{text}");
    }
}

#[test]
fn an_expression_that_fails_says_why() {
    for (text, cause) in [
        ("A.nothing == 1", "no such key: nothing"),
        ("A.index > '1'", "no matching overload"),
        ("A.index", "neither true nor false"),
        ("semver('8.0') == A.driverVersion", "semver"),
        ("A.model.matches('(')", "unclosed group"),
        ("A.index ==", "at column"),
        ("Foo{a: 1} == 1", "builds a message"),
    ] {
        assert!(verdict(text).is_err_and(|own| own.contains(cause)), "{text}: {:?}", verdict(text));
    }
}

#[test]
fn devices_that_differ_in_what_is_read_get_their_own_verdicts() {
    for text in [
        "device.attributes['d.io'].index == 3",
        "device.attributes['d.io'][?'index'].orValue(0) == 3",
        "device.attributes['d.io']['ind' + 'ex'] == 3",
        "cel.bind(own, device, own.attributes['d.io'].index == 3)",
        "cel.bind(device, device.attributes, device['d.io'].index == 3)",
    ] {
        let selector = Selectors::default().compile(&text.into()).unwrap();
        assert_eq!(
            [2, 3, 4].map(|index| selector.matches(&device(index)).unwrap()),
            [false, true, false],
            "{text}"
        );
    }
}

#[test]
fn no_expression_takes_unbounded_time_memory_or_stack() {
    let nested =
        |times: usize, open: &str, core: &str| open.repeat(times) + core + &")".repeat(times);
    for text in [
        nested(9, "[0,1,2,3,4,5,6,7,8,9].all(x, ", "true"),
        format!("cel.bind(s, 'ab', {})", nested(25, "cel.bind(s, s + s, ", "size(s) > 0")),
        format!("'aaaa'{} == ''", ".replace('a', 'aaaaaaaaaaaaaaaa')".repeat(12)),
        "size(lists.range(4000000000)) > 0".to_owned(),
        "1".to_owned() + &"+1".repeat(5000) + "==1",
        nested(5000, "(", "true"),
        "true && ".repeat(2000) + "true",
    ] {
        assert!(verdict(&text).is_err(), "{text}");
    }
    for text in [
        nested(30, "!(", "true"),
        "1".to_owned() + &"+1".repeat(30) + "==31",
        "true&&".repeat(1700) + "true",
    ] {
        assert_eq!(verdict(&text), Ok(true), "{text}");
    }
}

#[test]
fn an_expression_that_is_costly_on_every_device_is_soon_given_up() {
    let text =
        "cel.bind(all, device, lists.range(100).all(a, lists.range(100).all(b, a + b >= 0)))";
    let selector = Selectors::default().compile(&text.into()).unwrap();
    let verdicts = Vec::from_iter((0..1000).map(|index| selector.matches(&device(index))));
    assert_eq!(verdicts[0], Ok(true));
    assert!(verdicts[20..].iter().all(|own| *own == Err(TOO_COSTLY.into())));
}

#[test]
fn a_list_of_cards_to_avoid_is_checked_on_any_number_of_devices() {
    let cards = Vec::from_iter((0..40).map(|card| format!("'GPU-{card:036}'"))).join(", ");
    let index = "string(device.attributes['d.io'].index)";
    for text in [
        format!("[{cards}].all(own, own != {index})"),
        format!("size([{cards}].filter(own, own == {index})) == 0"),
    ] {
        let selector = Selectors::default().compile(&text.into()).unwrap();
        assert!((0..4000).all(|index| selector.matches(&device(index)) == Ok(true)));
    }
}
