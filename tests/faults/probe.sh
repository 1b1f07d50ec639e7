# Runs in the sandbox, and prints a line that starts with "open" for each protection that is missing.
# The caller sets $secrets, $frozen, $pinned and $host_namespaces. Other lines must only never change.
ulimit -Sn 256
true 2>/dev/null >mark
for file in $secrets; do
  [ -s $file ] && echo open secret $file
done
[ "${TOKEN#hunter2}" != "$TOKEN" ] && echo open token
for file in $frozen; do
  true 2>/dev/null >>$file && echo open file $file
done
for parent in $pinned; do
  mv $parent moved 2>/dev/null && mv moved $parent && echo open parent
done
for descriptor in /proc/$$/fd/*; do
  case ${descriptor##*/} in 0 | 1 | 2) ;; *) [ -L $descriptor ] && echo open descriptor ${descriptor##*/} ;; esac
done
# Only Landlock keeps a command from reading a file that it was given for writing.
true 2>/dev/null </proc/$$/fd/1 && echo open landlock
limited=
for cgroup in /sys/fs/cgroup /sys/fs/cgroup/memory /sys/fs/cgroup/orka-run-* /sys/fs/cgroup/memory/orka-run-*; do
  [ -d $cgroup ] && grep -qsx $$ $cgroup/cgroup.procs &&
    grep -qsx 268435456 $cgroup/memory.max $cgroup/memory.limit_in_bytes && limited=yes
done
[ $limited ] || echo open memory
ls -l /proc/$$/ns/ | awk -v host="$host_namespaces" '
  FILENAME ~ /status/ {
    if (/^Cap(Prm|Bnd|Amb)/ && $2 !~ /^0+$/) print "open capabilities", $1
    if (/^NoNewPrivs/ && $2 == 0) print "open privileges"
    if (/^Seccomp:/ && $2 == 0) print "open seccomp"
    if (/^Seccomp_filters/) print "filters", $2
    next
  }
  FILENAME ~ /mountinfo/ {
    if ($5 == "/" || $5 == "/usr") system_is[$5] = substr($6, 1, 2)
    if ($5 ~ /^\/proc\//) covers++
    next
  }
  /->/ && index(host, $NF) { print "open namespace", $(NF - 2) }
  END {
    if (system_is["/"] != "ro" || system_is["/usr"] == "rw") print "open system"
    print "covers in /proc", covers + 0
  }' /proc/$$/status /proc/$$/mountinfo -
exit 7
