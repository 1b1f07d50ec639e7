# Clones the repository $2 into the directory $1, with the branch $3 and the ref $4, which may be empty.
commit() { git rev-parse --quiet --verify --end-of-options "$1^{commit}"; }
git clone --quiet --no-checkout --no-local --no-recurse-submodules --template= --origin=origin ${3:+"--branch=$3"} -- "$2" "$1"
cd "$1"
wanted=
if [ -n "$4" ]; then
  wanted=$(commit "$4" || commit "origin/$4" || { git fetch --quiet --no-recurse-submodules -- origin "$4" && commit FETCH_HEAD; })
fi
unconfigured checkout --quiet --force ${wanted:+--detach "$wanted"}
