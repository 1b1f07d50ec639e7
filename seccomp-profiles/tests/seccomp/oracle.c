/* Asks libseccomp. Reads commands from standard input:
 *   number ARCH NAME              prints the call's number, negative if the ABI lacks it
 *   init ACTION                   starts a filter with no architecture
 *   arch ARCH                     adds one
 *   rule ACTION NAME COUNT [INDEX OP A B]...
 *   export                        writes the filter as BPF
 */
#include <errno.h>
#include <inttypes.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "oracle: %s failed\n", what);
		exit(1);
	}
}

static void add_rule(scmp_filter_ctx filter)
{
	struct scmp_arg_cmp conditions[6];
	unsigned action, count, op;
	char name[64];

	require(scanf("%u %63s %u", &action, name, &count) == 3 && count <= 6, "reading a rule");
	for (unsigned i = 0; i < count; i++) {
		struct scmp_arg_cmp *c = &conditions[i];
		require(scanf("%u %u %" SCNu64 " %" SCNu64, &c->arg, &op, &c->datum_a, &c->datum_b) == 4,
			"reading a condition");
		c->op = op;
	}
	int result = seccomp_rule_add_array(filter, action, seccomp_syscall_resolve_name(name), count,
					    conditions);
	/* EACCES: the action is the default, and runtimes drop such a rule. */
	require(result == 0 || result == -EACCES, name);
}

int main(void)
{
	scmp_filter_ctx filter = NULL;
	char command[16], arch[16], name[64];
	unsigned action;

	/* Offer every action, whatever the running kernel has. */
	seccomp_api_set(6);
	while (scanf("%15s", command) == 1) {
		if (!strcmp(command, "number") && scanf("%15s %63s", arch, name) == 2) {
			printf("%d\n", seccomp_syscall_resolve_name_arch(seccomp_arch_resolve_name(arch), name));
		} else if (!strcmp(command, "init") && scanf("%u", &action) == 1) {
			filter = seccomp_init(action);
			require(filter && !seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), command);
		} else if (!strcmp(command, "arch") && scanf("%15s", arch) == 1) {
			require(!seccomp_arch_add(filter, seccomp_arch_resolve_name(arch)), arch);
		} else if (!strcmp(command, "rule")) {
			add_rule(filter);
		} else {
			require(!strcmp(command, "export") && !seccomp_export_bpf(filter, 1), command);
		}
	}
	return 0;
}
