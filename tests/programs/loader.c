// Calls dlopen on each argument, and prints the resolved path or the error.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include "require.h"

int main(int argc, char** argv) {
    REQUIRE(dlopen(NULL, RTLD_NOW));
    for (int i = 1; i < argc; i++) {
        void* library = dlopen(argv[i], RTLD_NOW);
        // A hook that resolved its next symbol lazily would clear dlerror() here.
        struct stat status;
        REQUIRE(access("/", F_OK) == 0 && stat("/", &status) == 0 && closedir(opendir("/")) == 0);
        struct link_map* map = NULL;
        REQUIRE(!library || dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
        const char* result = map ? map->l_name : dlerror();
        REQUIRE(result);
        puts(result);
    }
    return 0;
}
