//! The same steps in a project that is sandboxed at times, and in a twin that never is.

use super::dice::{Dice, for_each_seed};
use super::layouts::Layout;
use super::site::{Lasting, Site};
use super::state::{State, await_state};
use super::steps::{Step, sequence};
use crate::support::{World, amount};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Host,
    NewSandbox,
    LastingSandbox,
}

const PLACES: [Place; 3] = [Place::Host, Place::NewSandbox, Place::LastingSandbox];

pub fn compare(world: &World, layout: Layout) {
    for_each_seed(&format!("{layout:?}"), amount(1, 8), |sample, dice| {
        let mut pair = Pair::new(world, layout, sample);
        for (number, step) in (1..).zip(sequence(layout, amount(14, 120), dice)) {
            pair.take(number, &step, dice);
        }
        pair.end_sandbox();
        pair.ours.check_integrity();
    });
}

struct Pair {
    ours: Site,
    twin: Site,
    /// The twin's, after the last step.
    expected: State,
    /// Started by the first step that runs there.
    lasting: Option<Lasting>,
    /// Whether the last worktree was added on the host.
    has_users_worktree: bool,
}

impl Pair {
    fn new(world: &World, layout: Layout, sample: usize) -> Self {
        let [ours, twin] =
            ["ours", "twin"].map(|side| Site::at_home(world, layout, &format!("{side}{sample}")));
        let expected = State::on_host(&twin).readable();
        State::on_host(&ours).check(&expected, "the new project");
        Self {
            ours,
            twin,
            expected,
            lasting: None,
            has_users_worktree: false,
        }
    }

    fn take(&mut self, number: usize, step: &Step, dice: &mut Dice) {
        // A mount guards the `.git` of a worktree that the user has added, so only the user can remove that.
        let removes_users = step.command.contains("worktree remove") && self.has_users_worktree;
        let place = match step.is_colleagues || removes_users {
            true => Place::Host,
            false => dice.pick(&PLACES),
        };
        if step.command.contains("worktree add") {
            self.has_users_worktree = place == Place::Host;
        }
        // As it goes, so that the steps are shown after a hang too.
        println!("{number:3} {place:?}: {}", step.command);
        let script = self.ours.step(number, &step.command);
        let ran = match place {
            Place::Host => self.ours.world.host(&script),
            Place::NewSandbox => self.ours.in_new_sandbox(&script),
            Place::LastingSandbox => self.caught_up_sandbox().run(&script),
        };
        let twins = self.twin.world.host(&self.twin.step(number, &step.command));
        assert_eq!(ran.status, twins.status, "ours: {ran:#?}\ntwin: {twins:#?}");
        if ran.status != 0 {
            println!("    both end with {}", ran.status);
        }
        for message in ran
            .stderr
            .lines()
            .filter(|line| line.starts_with("orka-run:"))
        {
            println!("    {message}");
        }
        self.expected = State::on_host(&self.twin).readable();

        // Some runs must be the only one, and some must end with a delivery still to make.
        if dice.one_in(5) {
            self.end_sandbox();
        } else if place == Place::LastingSandbox {
            await_state(&self.expected, "the host", || State::on_host(&self.ours));
        } else {
            State::on_host(&self.ours).check(&self.expected, "the host");
        }
        self.ours.check_integrity();
    }

    fn caught_up_sandbox(&mut self) -> &mut Lasting {
        let sandbox = self
            .lasting
            .get_or_insert_with(|| Lasting::start(&self.ours));
        await_state(&self.expected.clone().shared(), "the view inside", || {
            State::inside(&self.ours, sandbox)
        });
        sandbox
    }

    fn end_sandbox(&mut self) {
        if let Some(sandbox) = self.lasting.take() {
            println!("    the lasting sandbox ends");
            sandbox.0.finish().ok();
        }
        State::on_host(&self.ours).check(&self.expected, "the host, with no run left,");
    }
}
