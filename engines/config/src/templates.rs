//! The commented files that `orka config init` writes.

/// Names and contents. As they stand, they change nothing.
pub const TEMPLATES: [(&str, &str); 3] = [
    ("config.yaml", include_str!("templates/config.yaml")),
    (
        "environments.yaml",
        include_str!("templates/environments.yaml"),
    ),
    ("orkashadow", include_str!("templates/orkashadow")),
];
