# The start of each of the other scripts.
set -eu
git() {
  command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c gc.auto=0 -c maintenance.auto=false \
    -c submodule.recurse=false -c lfs.storage=lfs "$@"
}
# Fetching needs the user's configuration, for its credentials. Writing the work tree must do
# without it, since the repository's attributes could pick any filter in it.
unconfigured() (
  export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_COUNT=0 HOME=/dev/null XDG_CONFIG_HOME=/dev/null
  git "$@"
)
