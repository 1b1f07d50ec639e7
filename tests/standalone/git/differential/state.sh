# Prints all that is compared, in sections that start with "== ". It changes nothing, so it can be polled.
# $top holds the origins.
exec 2>&1
export LC_ALL=C GIT_OPTIONAL_LOCKS=0 GIT_NO_LAZY_FETCH=1

# Each LFS object that a commit or the index names, and whether it is there.
lfs_objects() {
  { git log --all --reflog -m -p --format= -- '*.bin'; git grep --cached -h ^oid -- '*.bin'; } |
    sed -n 's|^+\{0,1\}oid sha256:\(..\)\(..\)|\1/\2/\1\2|p' | sort -u |
    while read -r object; do [ -f "$common/lfs/objects/$object" ] && echo "$object" || echo "$object is absent"; done
}

repository() {
  echo "== refs in $1"
  git for-each-ref --format='%(refname) %(objectname) %(symref)'
  echo "== stashes in $1"
  git stash list --format='%gd %H %gs'
  echo "== worktrees in $1"
  git worktree list --porcelain | grep -e ^worktree -e ^prunable -e ^locked | sort
  echo "== shallow commits in $1"
  [ ! -f "$common/shallow" ] || sort "$common/shallow"
}

checkout() {
  echo "== HEAD in $1"
  git rev-parse HEAD --symbolic-full-name HEAD
  echo "== reflogs in $1"
  git log --walk-reflogs --all --format='%gD %H %gs' | sort
  echo "== config in $1"
  git config --list --show-scope | grep -e ^local -e ^worktree | sort -s -t= -k1,1
  echo "== index in $1"
  git ls-files -s -v
  echo "== status in $1"
  # LFS stores what it is asked to compare, which would make up for an object that never arrived.
  git -c lfs.storage="$HOME/lfs-scratch" status --porcelain --branch --no-renames
  echo "== work in progress in $1"
  # A reftable holds some of these, so they are not read as files.
  printf '%s\n' MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD | git cat-file --batch-check='%(objectname)'
  (cd "$private" && grep -rs '' MERGE_MSG MERGE_MODE rebase-merge rebase-apply sequencer | sort -s -t: -k1,1)
  echo "== sparse patterns in $1"
  [ ! -f "$private/info/sparse-checkout" ] || cat "$private/info/sparse-checkout"
  echo "== LFS objects in $1"
  [ ! -f .gitattributes ] || lfs_objects
}

for dot_git in $(find . -name .git -prune | sort); do (
  cd "${dot_git%.git}" || exit
  set -- "${dot_git%.git}" $(git rev-parse --is-inside-work-tree --path-format=absolute --git-dir --git-common-dir)
  private=$3 common=$4
  [ "$2" = true ] || { echo "== HEAD in $1"; git symbolic-ref HEAD; exit; }
  repository "$1"
  checkout "$1"
) done

echo "== work tree"
find . \( -name .git -o -name .bare \) -prune -o -type f -exec cksum {} + | sort -k3
find . \( -name .git -o -name .bare \) -prune -o -type f -perm -100 -print | sort
for origin in "$top"/*.git; do
  echo "== refs in $origin"
  git --git-dir="$origin" for-each-ref --format='%(refname) %(objectname)'
done
