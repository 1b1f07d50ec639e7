/* Loads the BPF program on standard input, if there is one, and then:
 *   probe native|i386 NUMBER A B   makes that call and prints its errno, or 0
 *   probe exec COMMAND...          runs the command
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static struct sock_filter code[BPF_MAXINSNS];
	struct sock_fprog program = { fread(code, sizeof *code, BPF_MAXINSNS, stdin), code };

	if (program.len && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
			    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))) {
		perror("loading the filter");
		return 1;
	}
	if (argc > 2 && !strcmp(argv[1], "exec")) {
		execvp(argv[2], argv + 2);
		perror(argv[2]);
		return 1;
	}
	if (argc != 5)
		return 2;

	long number = strtoul(argv[2], NULL, 10);
	long a = strtoul(argv[3], NULL, 10), b = strtoul(argv[4], NULL, 10);
#ifdef __x86_64__
	if (!strcmp(argv[1], "i386")) {
		int result;
		__asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(a), "c"(b), "d"(0)
				 : "memory", "r8", "r9", "r10", "r11");
		printf("%d", result < 0 ? -result : 0);
		return 0;
	}
#endif
	printf("%d", syscall(number, a, b, 0L) < 0 ? errno : 0);
	return 0;
}
