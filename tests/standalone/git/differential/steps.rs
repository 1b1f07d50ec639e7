//! Everyday git commands, and random sequences of them.
//!
//! Commands drawn one by one would mostly fail for want of a branch or a stash, so they come in
//! episodes. Each line of an episode is a step, unless it starts with one of these:
//!
//! - `or`: an alternative to the line before it;
//! - `maybe`: a step that is left out half of the time;
//! - `colleague`: a step in another clone of the origin, which is never in a sandbox.
//!
//! `$name` is the same throughout an episode, and `$step` differs for each step. A step may fail, as
//! long as the twin's fails too.

use super::dice::Dice;
use super::layouts::Layout;

pub struct Step {
    pub command: String,
    pub is_colleagues: bool,
}

const FILES: &str = "
    echo $step >>src/code; echo $step >src/$name; git add src/code src/$name
    git commit -qm $name
    git mv src/$name src/$name.moved
    or git rm -q src/$name
    or git rm -q --cached src/$name
    or chmod +x src/$name; git add src/$name
    git commit -q --amend -m amended
    or git commit -qam again";

const BRANCHES: &str = "
    git branch --track $name origin/main
    or git branch $name HEAD~
    git branch -m $name renamed/$name
    maybe git switch -q renamed/$name; git commit -q --allow-empty -m $name; git switch -q --detach
    git branch -D renamed/$name
    or git switch -q renamed/$name";

const DETACHED: &str = "
    git add -A; git commit -q --allow-empty -m before; git switch -q --detach HEAD~
    echo $step >>notes; git commit -qam detached
    git switch -qc $name
    or git switch -q main";

const TAGS: &str = "
    git tag $name
    or git tag -am annotated $name
    maybe git push -q origin $name
    git tag -d $name
    or git tag -f $name HEAD~";

const STASHES: &str = "
    echo $step >>src/code; git stash push -q
    echo $step >src/$name; git stash push -qu -m $name
    git stash pop -q
    or git stash drop -q
    or git stash drop -q stash@{1}
    maybe git stash pop -q";

const RESETS: &str = "
    echo $step >>notes; git add -A; git commit -qm $name
    git reset -q --hard HEAD~
    or git reset -q --soft HEAD~
    or git reset -q HEAD~
    maybe git reset -q --hard HEAD@{1}";

/// Two branches that conflict, in the first of the other one's two commits.
const DIVERGE: &str = "
    git add -A; git commit -q --allow-empty -m base; git switch -qc $name-theirs; echo theirs $step >src/contested; git commit -qam theirs; echo $step >>notes; git commit -qam more
    git switch -qc $name-ours HEAD~2; echo ours $step >src/contested; git commit -qam ours";

/// A command that stops at the conflict, and its arguments.
const CONFLICTS: [(&str, &str); 3] = [
    ("merge", "$name-theirs"),
    ("rebase", "$name-ours $name-theirs"),
    ("cherry-pick", "..$name-theirs"),
];

const PULLS: &str = "
    colleague git pull -q --rebase; echo $step >>docs/guide; git commit -qam upstream; git push -q
    maybe git fetch -q
    git add -A; git commit -q --allow-empty -m local; git switch -q main
    git pull -q --rebase
    or git pull -q --no-rebase --edit
    maybe git push -q";

const REMOTE_BRANCHES: &str = "
    colleague echo $step >src/$name; git add -A; git commit -qm $name; git push -q origin HEAD:refs/heads/$name
    git fetch -q
    git switch -q $name
    git push -q origin :$name
    or git branch --unset-upstream";

const PUSHES: &str = "
    git switch -qc $name; echo $step >>src/code; git commit -qam $name
    git push -q -u origin $name
    maybe git commit -q --amend -m reworded; git push -q --force-with-lease";

const REMOTES: &str = "
    git remote add $name file://$top/origin.git
    maybe git fetch -q $name
    git remote rename $name $name-renamed
    maybe git remote remove $name-renamed";

const HOUSEKEEPING: &str = "
    git branch $name; git pack-refs --all
    git gc -q
    or git gc -q --prune=now
    git branch -D $name
    or git commit -q --allow-empty -m packed; git branch -f $name";

const WORKTREES: &str = "
    git worktree add -q trees/$name
    or git worktree add -q --detach trees/$name
    cd trees/$name; echo $step >>notes; git commit -qam linked
    or cd trees/$name; echo $step >>notes; git add notes
    maybe git worktree remove --force trees/$name";

/// The worktrees beside the one in which the other steps run.
const SIBLINGS: &str = "
    cd ../stable; echo $step >>notes; git commit -qam sibling
    cd ..; git worktree add -q $name
    cd ../$name; echo $step >>notes; git commit -qam sibling
    maybe cd ..; git worktree remove $name";

const SUBMODULES: &str = "
    cd library; git switch -qc $name; echo $step >>code; git commit -qam $name
    maybe git -C library push -q -u origin $name
    git add library; git commit -qm 'move the library'
    git reset -q --hard HEAD~
    or git -C library switch -q --detach HEAD~
    git submodule -q update";

const LFS_FILES: &str = "
    seq $step 999 >src/data.bin; git add src/data.bin
    git commit -qm $name
    seq $step 99 >src/data.bin; git commit -qam smaller
    git checkout -q HEAD~ -- src/data.bin
    or git push -q origin HEAD:refs/heads/$name
    colleague seq $step 500 >src/$name.bin; git add -A; git commit -qm $name; git push -q origin HEAD:refs/heads/$name-large
    git fetch -q; git switch -qf $name-large";

const DEEPENING: &str = "
    git fetch -q --deepen 1
    git fetch -q --deepen 1
    or git fetch -q --unshallow
    or git fetch -q --depth 1";

/// Each needs blobs that the clone left out.
const LAZY_FETCHES: &str = "
    git checkout -q v1~3 -- src
    git log -p v1 -- docs >/dev/null
    git commit -qam $name";

const CONES: &str = "
    git sparse-checkout add docs
    git sparse-checkout set src tools
    echo $step >>tools/build; git commit -qam $name
    maybe git sparse-checkout set src";

/// Put between the steps of any episode, also while a conflict is open.
const ASIDES: [&str; 6] = [
    "echo $step >src/new$step",
    "git status",
    "git fetch -q",
    "git tag aside$step",
    "git pack-refs --all",
    "git gc -q",
];

fn common_episodes(layout: Layout) -> Vec<String> {
    let mut episodes = [
        FILES,
        BRANCHES,
        DETACHED,
        TAGS,
        STASHES,
        RESETS,
        PULLS,
        REMOTE_BRANCHES,
        PUSHES,
        REMOTES,
        HOUSEKEEPING,
    ]
    .map(String::from)
    .to_vec();
    // A checkout inside cannot write the secret into a new worktree, as the twin's does.
    if layout != Layout::Redacted {
        episodes.push(WORKTREES.into());
    }
    episodes.extend(CONFLICTS.map(|(command, arguments)| {
        format!(
            "{DIVERGE}
            git {command} {arguments}
            maybe echo resolved >src/contested; git add src/contested
            git {command} --abort
            or echo resolved >src/contested; git add src/contested; git {command} --continue"
        )
    }));
    episodes
}

fn own_episode(layout: Layout) -> Option<&'static str> {
    match layout {
        Layout::Bare => Some(SIBLINGS),
        Layout::Submodule => Some(SUBMODULES),
        Layout::Lfs => Some(LFS_FILES),
        Layout::Shallow => Some(DEEPENING),
        Layout::Partial => Some(LAZY_FETCHES),
        Layout::Sparse => Some(CONES),
        _ => None,
    }
}

/// Whole episodes, up to at least `count` steps. The layout's own is one of each four.
pub fn sequence(layout: Layout, count: usize, dice: &mut Dice) -> Vec<Step> {
    let (mut steps, mut deck) = (Vec::new(), Vec::new());
    let own_turn = dice.below(2);
    for turn in 0.. {
        if deck.is_empty() {
            deck = common_episodes(layout);
            dice.shuffle(&mut deck);
        }
        let episode = match own_episode(layout) {
            Some(own) if turn % 4 == own_turn => own.to_owned(),
            _ => deck.pop().unwrap(),
        };
        steps.extend(play(
            &episode.replace("$name", &format!("topic{turn}")),
            dice,
        ));
        if steps.len() >= count && turn >= own_turn {
            break;
        }
    }
    steps
}

fn play(episode: &str, dice: &mut Dice) -> Vec<Step> {
    let mut choices: Vec<Vec<&str>> = Vec::new();
    for line in episode.trim().lines().map(str::trim) {
        match line.split_once(' ').unwrap() {
            ("or", alternative) => choices.last_mut().unwrap().push(alternative),
            ("maybe", _) if dice.one_in(2) => {}
            ("maybe", command) => choices.push(vec![command]),
            _ => choices.push(vec![line]),
        }
    }
    let mut lines = Vec::new();
    for choice in choices {
        lines.push(dice.pick(&choice));
        if dice.one_in(8) {
            lines.push(dice.pick(&ASIDES));
        }
    }
    let step = |line: &str| Step {
        command: line.replace("colleague ", "cd $top/colleague; "),
        is_colleagues: line.starts_with("colleague "),
    };
    lines.into_iter().map(step).collect()
}
