//! What a node offers and a pod takes, apart from devices.

use super::Name;

/// Millicores, bytes or pieces. Kubernetes caps one quantity at 63 bits, so no sum overflows.
pub type Amount = i128;

/// Amounts by resource name. What is not named is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// Millicores.
    pub cpu: Amount,
    /// Bytes.
    pub memory: Amount,
    /// Places for pods.
    pub pods: Amount,
    /// Ordered by name and free of zeros, so that equal amounts compare equal.
    others: Vec<(Name, Amount)>,
}

impl Resources {
    /// The amount of the resource called `name`.
    pub fn get(&self, name: &str) -> Amount {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => {
                let found = self.others.binary_search_by(|(known, _)| (**known).cmp(name));
                found.map_or(0, |at| self.others[at].1)
            }
        }
    }

    /// Replaces the amount of one resource.
    pub fn set(&mut self, name: &Name, amount: Amount) {
        match &**name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "pods" => self.pods = amount,
            _ => match (self.others.binary_search_by(|(known, _)| known.cmp(name)), amount) {
                (Ok(at), 0) => drop(self.others.remove(at)),
                (Ok(at), _) => self.others[at].1 = amount,
                (Err(_), 0) => {}
                (Err(at), _) => self.others.insert(at, (name.clone(), amount)),
            },
        }
    }

    /// Everything but CPU, memory and pods.
    pub fn others(&self) -> &[(Name, Amount)] {
        &self.others
    }

    /// Adds `times` copies of `other`; a negative number takes them away.
    pub fn add(&mut self, other: &Self, times: Amount) {
        self.combine(other, |own, theirs| own + theirs * times);
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, Amount::max);
    }

    fn combine(&mut self, other: &Self, merge: impl Fn(Amount, Amount) -> Amount) {
        self.cpu = merge(self.cpu, other.cpu);
        self.memory = merge(self.memory, other.memory);
        self.pods = merge(self.pods, other.pods);
        for (name, amount) in &other.others {
            self.set(name, merge(self.get(name), *amount));
        }
    }
}

impl<N: Into<Name>> FromIterator<(N, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, Amount)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(&name.into(), amount);
        }
        resources
    }
}

/// Something on a node that two pods cannot both have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exclusive {
    /// A host port.
    Port {
        /// The port number.
        number: u16,
        /// `TCP`, `UDP` or `SCTP`.
        protocol: Name,
        /// `None` stands for every address.
        address: Option<Name>,
    },
    /// A disk that the pod's spec names directly.
    Disk {
        /// Its kind and identity.
        id: Name,
        /// Whether other readers may mount it too.
        shareable: bool,
    },
}

impl Exclusive {
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Port { number, protocol, address },
                Self::Port { number: taken, protocol: taken_protocol, address: taken_address },
            ) => {
                (number, protocol) == (taken, taken_protocol)
                    && (address.is_none() || taken_address.is_none() || address == taken_address)
            }
            (
                Self::Disk { id, shareable },
                Self::Disk { id: taken, shareable: taken_shareable },
            ) => id == taken && !(*shareable && *taken_shareable),
            _ => false,
        }
    }
}
