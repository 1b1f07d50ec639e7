//! The real agents on a terminal: choose a model, allow a command for good, quit and resume.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use super::REAL_AGENTS;
use super::model::{self, FINAL_ANSWER, Model, TO_APPROVE};
use super::real_agents::{point_at, with_real_agents};
use crate::cases;
use crate::standalone::network_lab as lab;
use crate::support::needs::{GIT, Need};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let all = lab::equipped(cases![pi, claude_code, codex]).into_iter();
    all.map(|case| {
        case.needs(REAL_AGENTS)
            .needs(GIT)
            .needs(Need::Program("tmux"))
            .user_only()
            .seconds(240)
    })
    .collect()
}

/// `orka` in tmux, which turns what an agent draws into text.
struct Screen<'a> {
    world: &'a World,
    socket: String,
}

impl<'a> Screen<'a> {
    fn start(world: &'a World, model: &Model, name: &str, arguments: &str) -> Self {
        let socket = format!("{}/tmux-{}", world.root.display(), arguments.len());
        let mut orka = with_real_agents(world, "");
        point_at(world, name, model, &mut orka);
        let screen = Self { world, socket };
        let mut tmux = screen.tmux(&["new", "-d", "-x", "200", "-y", "60"]);
        tmux.envs(
            orka.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        tmux.arg(format!(
            "orka --runtime {name} -- {arguments}; echo ended with $?; sleep 240"
        ))
        .run()
        .ok();
        screen
    }

    fn tmux(&self, words: &[&str]) -> Command {
        let mut command = self.world.command("tmux");
        command.args(["-S", &self.socket]).args(words);
        command
    }

    fn text(&self) -> String {
        self.tmux(&["capture-pane", "-pJ"]).run().ok()
    }

    fn comes_true(&self, seconds: u64, condition: impl Fn(&str) -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        while !condition(&self.text()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(100));
        }
        condition(&self.text())
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        assert!(
            self.comes_true(60, |screen| screen.contains(text)),
            "no {text:?} in:\n{}",
            self.text()
        );
    }

    /// Agents ignore keys that come too soon after a dialog has opened, so this presses again.
    #[track_caller]
    fn press_until(&self, keys: &[&str], condition: impl Fn(&str) -> bool) {
        let has_worked = (0..15).any(|_| {
            std::thread::sleep(Duration::from_millis(400));
            self.tmux(&["send-keys"]).args(keys).run().ok();
            self.comes_true(4, &condition)
        });
        assert!(has_worked, "{keys:?} had no effect on:\n{}", self.text());
    }

    #[track_caller]
    fn press(&self, key: &str, expected: &str) {
        self.press_until(&[key], |screen| screen.contains(expected));
    }

    #[track_caller]
    fn enter(&self, line: &str, expected: &str) {
        self.press_until(&["C-u", line], |screen| screen.contains(line));
        self.press("Enter", expected);
    }

    /// Has the model call the tool once more, which must need no answer.
    #[track_caller]
    fn resume(&self, model: &Model, chosen: &str) {
        self.wait_for(FINAL_ANSWER);
        model.forget();
        self.press_until(&["C-u", "second-prompt"], |screen| {
            screen.contains("second-prompt")
        });
        self.press_until(&["Enter"], |_| self.world.read("calls") == "\n\n");
        assert!(model.has_read("first-prompt") && model.has_read(&format!("\"model\":\"{chosen}")));
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).run();
    }
}

fn prepare(world: &World) -> Model {
    lab::enter(world);
    world.write_program(TO_APPROVE, "#!/bin/sh\necho >>calls");
    world.host("git init -q").ok();
    model::start("127.0.0.1:0", None, TO_APPROVE)
}

/// It asks for no permission.
fn pi(world: &World) {
    let model = prepare(world);
    let screen = Screen::start(world, &model, "pi", "--provider anthropic --model sonnet");
    screen.wait_for("(anthropic)");
    screen.enter("/model", "set as default");
    screen.press("claude-haiku-4-5", "Model Name: Claude Haiku 4.5");
    screen.press("C-s", "Default model");
    screen.enter("first-prompt", FINAL_ANSWER);
    screen.press("C-d", "ended with 0");
    assert!(!screen.text().contains("orka:"), "{}", screen.text());
    assert!(
        world
            .read("~/.pi/agent/settings.json")
            .contains("claude-haiku-4-5")
    );
    Screen::start(world, &model, "pi", "--continue").resume(&model, "claude-haiku-4-5");
}

fn claude_code(world: &World) {
    let model = prepare(world);
    let answers = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["_API_KEY-placeholder"]}});
    world.write("~/.claude.json", answers.to_string());
    let screen = Screen::start(world, &model, "claude-code", "--permission-mode default");
    screen.wait_for("Trust this folder?");
    screen.press("Down", "❯ Yes");
    screen.press("Enter", "for shortcuts");
    screen.enter("/model haiku", "saved as your default");
    screen.enter("first-prompt", "Do you want to proceed?");
    screen.press("2", FINAL_ANSWER);
    screen.enter("/exit", "ended with 0");
    assert!(world.read("~/.claude/settings.json").contains("haiku"));
    let held = world.host("orka-run held").ok();
    assert!(
        held.contains("Bash(./tool.sh") && held.matches(&world.text("~/")).count() == 1,
        "{held}"
    );
    assert!(!world.path(".claude/settings.local.json").exists());
    Screen::start(
        world,
        &model,
        "claude-code",
        "--permission-mode default --continue",
    )
    .resume(&model, "claude-haiku");
}

fn codex(world: &World) {
    let model = prepare(world);
    let screen = Screen::start(world, &model, "codex", "");
    screen.wait_for("Trust this folder?");
    screen.press("Enter", "Ask Codex");
    screen.enter("/model", "Select Model");
    screen.press("Enter", "Model changed");
    screen.enter("first-prompt", "ask again");
    screen.press("p", FINAL_ANSWER);
    screen.enter("/quit", "ended with 0");
    let settings = world.read("~/.codex/config.toml");
    let chosen = settings.split('"').nth(1).unwrap();
    assert!(
        chosen.starts_with("gpt") && !settings.contains("trust_level"),
        "{settings}"
    );
    let held = world.host("orka-run held").ok();
    assert!(
        held.contains("default.rules") && held.matches(&world.text("~/")).count() == 1,
        "{held}"
    );
    Screen::start(world, &model, "codex", "resume --last").resume(&model, chosen);
}
