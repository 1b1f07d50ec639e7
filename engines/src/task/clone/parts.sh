# Fetches the LFS files and the submodules of the work tree that it runs in, and then runs in each
# submodule. The repository says where those are. Unless $ORKA_FETCH_FROM is "anywhere", it fetches
# only from beside $ORKA_REPOSITORY, and makes the file $ORKA_LEFT_OUT if there is more.
git_dir=$(git rev-parse --absolute-git-dir)
rm -f "$git_dir/info/attributes"
if [ "$ORKA_FETCH_FROM" != anywhere ] && [ "$(git config protocol.file.allow)" = always ]; then
  GIT_ALLOW_PROTOCOL=$GIT_ALLOW_PROTOCOL:file
fi

# Prints a URL as HOST/PATH, whatever its protocol, or nothing for a local path.
place() {
  printf '%s\n' "$1" | sed -E -n -e 's#^(https?|ssh|git)://([A-Za-z0-9._-]+@)?([^/])#\3#p' -e t \
    -e 's#^([A-Za-z0-9._-]+@)?([A-Za-z0-9.-]+):([^/])#\2/\3#p'
}
may_fetch() {
  [ "$ORKA_FETCH_FROM" != anywhere ] || return 0
  own=$(place "${ORKA_REPOSITORY%/}")
  case $1 in
  /* | file://*) case $GIT_ALLOW_PROTOCOL in *:file) return 0 ;; esac ;;
  *..* | *[!A-Za-z0-9._~:/@+-]*) ;;
  *) case $(place "$1") in "${own%/*}"/*) [ -z "$own" ] || return 0 ;; esac ;;
  esac
  : >"$ORKA_LEFT_OUT"
  return 1
}

lfs_files() { git ls-files "$@" -- ':(attr:filter=lfs)'; }
# git-lfs reads this listing by lines too, so a line within a value counts as a setting.
may_fetch_lfs() {
  git config --file .lfsconfig --includes --list 2>/dev/null | grep -ai 'url=' | while IFS= read -r setting; do
    may_fetch "${setting#*=}" || exit
  done
}
if [ -n "$ORKA_FETCH_LFS" ] && [ -n "$(lfs_files)" ] && may_fetch_lfs; then
  git lfs version >/dev/null 2>&1 || { echo "the repository has LFS files, and git-lfs is not installed" >&2; exit 1; }
  git lfs fetch >/dev/null
  git config filter.lfs.clean 'git-lfs clean -- %f'
  git config filter.lfs.smudge 'git-lfs smudge -- %f'
  unconfigured -c 'filter.lfs.process=git-lfs filter-process' lfs checkout >/dev/null
  # The image may have no git-lfs, so git there must see that these are unchanged without reading
  # them. It does that if they are older than the index, and it need not compare their owner.
  git config core.checkStat minimal
  git config core.trustCtime false
  lfs_files -z | xargs -0 touch -c -h -t 200001010000 --
  unconfigured -c 'filter.lfs.process=git-lfs filter-process' update-index -q --refresh
fi

if [ -n "$ORKA_FETCH_SUBMODULES" ] && [ -f .gitmodules ]; then
  git submodule --quiet init
  git config --local --name-only --get-regexp '^submodule\..*\.url$' | while IFS= read -r key; do
    may_fetch "$(git config --local "$key")" || git config "${key%.url}.active" false
  done
  # Git fetches and checks out a submodule in one command. These attributes outrank the submodule's own.
  mkdir -p "$git_dir/template/info"
  echo '* -filter' >"$git_dir/template/info/attributes"
  export GIT_TEMPLATE_DIR="$git_dir/template"
  git -c core.autocrlf=false -c core.eol=lf -c core.attributesFile=/dev/null -c clone.defaultRemoteName=origin submodule --quiet update
  rm -r "$git_dir/template"
  git submodule --quiet foreach 'sh -c "$ORKA_PARTS_SCRIPT"'
fi
