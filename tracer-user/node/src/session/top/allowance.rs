//! A share of the time, which can be saved up to a limit.

pub struct Allowance {
    /// One nanosecond in so many is earned.
    one_in: u64,
    /// The most nanoseconds that can be saved. That many are there at the start.
    most: u64,
    /// When all that has been spent will have been earned again.
    repaid: u64,
}

impl Allowance {
    pub fn new(one_in: u64, most: u64) -> Self {
        Self { one_in, most, repaid: 0 }
    }

    pub fn left(&self, now: u64) -> u64 {
        self.most.saturating_sub(self.repaid.saturating_sub(now) / self.one_in)
    }

    pub fn spend(&mut self, now: u64, nanoseconds: u64) {
        self.repaid = self.repaid.max(now) + nanoseconds * self.one_in;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_spent_comes_back_slowly_and_no_more_is_saved() {
        let mut allowance = Allowance::new(50, 100);
        allowance.spend(1_000_000, 120);
        assert_eq!([0, 1000, 3500, 1_000_000].map(|later| allowance.left(1_000_000 + later)), [0, 0, 50, 100]);
    }
}
