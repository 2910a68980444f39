// Prints the result of each hooked call for each path argument; "null" is the null pointer.
// With -DEARLY, it runs before any library's constructor has run.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
enum { stat_layout = 1 };
#else
enum { stat_layout = 0 };
#endif

static const char* format_result(int result, const mode_t* mode) {
    if (result != 0) return strerrorname_np(errno);
    return S_ISDIR(*mode) ? "directory" : S_ISCHR(*mode) ? "character" : "other";
}

static void probe_path(const char* path) {
    int (*old_stat)(int, const char*, struct stat*) = dlsym(RTLD_DEFAULT, "__xstat");
    struct stat plain;
    struct stat64 large;
    struct statx extended = {0};
    printf("%s", format_result(stat(path, &plain), &plain.st_mode));
    printf(" %s", format_result(old_stat(stat_layout, path, &plain), &plain.st_mode));
    printf(" %s", format_result(stat64(path, &large), &large.st_mode));
    const int result = statx(AT_FDCWD, path, 0, STATX_TYPE, &extended);
    printf(" %s", format_result(result, &(mode_t){extended.stx_mode}));
    printf(" %s", access(path, R_OK) == 0 ? "readable" : strerrorname_np(errno));
    DIR* directory = path ? opendir(path) : NULL;
    printf(" %s\n", directory && closedir(directory) == 0 ? "listed" : strerrorname_np(errno));
}

static int probe_paths(int argc, char** argv) {
    for (int i = 1; i < argc; i++) probe_path(strcmp(argv[i], "null") == 0 ? NULL : argv[i]);
    return 0;
}

#ifdef EARLY
__attribute__((section(".preinit_array"), used)) static int (*early)(int, char**) = probe_paths;

int main(void) {
    return 0;
}
#else
int main(int argc, char** argv) {
    return probe_paths(argc, argv);
}
#endif
