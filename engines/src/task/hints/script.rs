//! Just enough of the shell's grammar to see which programs a Task runs, with which variables.

/// One simple command: `A=1 program arguments`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Simple {
    pub prefix: Vec<(String, String)>,
    pub words: Vec<String>,
}

impl Simple {
    fn new(words: Vec<String>) -> Self {
        const TRANSPARENT: [&str; 11] = [
            "env", "exec", "time", "if", "then", "else", "do", "while", "!", "{", "}",
        ];
        let mut command = Self::default();
        for word in words {
            match assignment(&word).filter(|_| command.words.is_empty()) {
                Some((name, value)) => command.prefix.push((name.into(), value.into())),
                None if command.words.is_empty() && TRANSPARENT.contains(&word.as_str()) => {}
                None => command.words.push(word),
            }
        }
        command
    }

    /// The program's name, without its directory.
    pub fn program(&self) -> &str {
        self.words
            .first()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default()
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

pub(super) fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

/// What an argument vector runs.
#[derive(Debug)]
pub(super) struct Script {
    /// The shell's name, if it is started as a login shell.
    pub login_shell: Option<String>,
    pub commands: Vec<Simple>,
}

impl Script {
    pub fn of(words: Vec<String>) -> Self {
        let mut outer = Simple::new(words);
        let is_shell = ["sh", "bash", "dash", "ash", "zsh", "ksh"].contains(&outer.program());
        let (mut letters, mut operand) = (String::new(), None);
        let mut arguments = outer.arguments().iter().filter(|_| is_shell);
        while let (None, Some(word)) = (operand, arguments.next()) {
            match word.strip_prefix('-') {
                Some("-login") => letters.push('l'),
                Some(long) if long.starts_with('-') => {}
                // As in `-o pipefail`.
                Some(short) if short.ends_with('o') => {
                    letters.extend(arguments.next().map(|_| short))
                }
                Some(short) => letters.push_str(short),
                None => operand = Some(word),
            }
        }
        let login_shell = letters.contains('l').then(|| outer.program().to_owned());
        let inner = operand
            .filter(|_| letters.contains('c'))
            .map(|text| split(text));
        let commands = match inner {
            Some(mut commands) => {
                let exports = outer
                    .prefix
                    .drain(..)
                    .map(|(name, value)| format!("{name}={value}"));
                commands.insert(
                    0,
                    Simple::new(["export".into()].into_iter().chain(exports).collect()),
                );
                commands
            }
            None => vec![outer],
        };
        Self {
            login_shell,
            commands,
        }
    }
}

fn split(text: &str) -> Vec<Simple> {
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let (mut word, mut quote) = (None::<String>, None);
    let mut characters = text.chars().chain(['\n']);
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => {
                if let Some(escaped) = characters.next().filter(|c| *c != '\n') {
                    word.get_or_insert_default().push(escaped);
                }
            }
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '"' | '`') => quote = Some(character),
            // A substitution is part of its word, and `2>&1` ends no command.
            (None, '(') if word.as_ref().is_some_and(|word| word.ends_with('$')) => {
                quote = Some(')')
            }
            (None, '&') if word.as_ref().is_some_and(|word| word.ends_with(['>', '<'])) => {}
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '#' | ';' | '&' | '|' | '(' | ')' | '\n')
                if character != '#' || word.is_none() =>
            {
                if character == '#' {
                    characters.find(|c| *c == '\n');
                }
                words.extend(word.take());
                commands
                    .extend((!words.is_empty()).then(|| Simple::new(std::mem::take(&mut words))));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    commands
}
