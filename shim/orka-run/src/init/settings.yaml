## This project's settings for orka-run and orka. Each key is an option's name; see orka-run --help.
## The command line wins, and lists add up. Remove one # from a line to use it.

## These tighten the sandbox, so they apply at once.

## The only hosts to reach. An agent also needs its provider's. For no network, write net: none.
#allow-host:
{hosts}
#timeout: 1h
#memory: 4g

## Let commands change the project, and throw the changes away.
#discard-writes: true

## These widen the sandbox, so they wait until you run orka-run trust.

## PATH[:DEST][:ro], relative to this file.
#volume: ["../library:ro"]

## NAME passes a variable on; NAME=VALUE sets it. ~ and $NAME are expanded.
#env: [CI=true]
