## Presets, for orka --preset NAME. ~ and $NAME are expanded.
## Remove one # from a line to use it.

#environments:
#  rust:
#    volumes: ["~/.cargo/registry:ro"]
#    env: [RUST_BACKTRACE=1]
#  github:
#    env: [GITHUB_TOKEN]
