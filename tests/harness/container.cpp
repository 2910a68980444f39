#include "harness/container.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "harness/check.h"

namespace harness {
namespace {

template <class... Values>
void write_file(const char* path, const char* format, Values... values) {
    const int file = CHECK_OK(open(path, O_WRONLY | O_CLOEXEC));
    CHECK_OK(dprintf(file, format, values...));
    close(file);
}

void enter_new_namespaces() {
    const uid_t outer_user = geteuid();
    const gid_t outer_group = getegid();
    // The uid and gid differ between containers.
    const int inner_id = 1000 + getpid() % 60'000;
    CHECK_OK(unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC));
    write_file("/proc/self/setgroups", "%s", "deny");
    write_file("/proc/self/uid_map", "%d %u 1", inner_id, outer_user);
    write_file("/proc/self/gid_map", "%d %u 1", inner_id, outer_group);
}

void mount_file_system(const char* target, const char* type, const char* options) {
    CHECK_OK(mkdir(target, 0755));
    CHECK_OK(mount(type, target, type, MS_NOSUID | MS_NODEV | MS_NOEXEC, options));
}

// Mounts /usr, for tests that call exec.
void mount_usr() {
    CHECK_OK(mkdir("usr", 0755));
    CHECK_OK(mount("/usr", "usr", nullptr, MS_BIND | MS_REC, nullptr));
    CHECK_OK(symlink("usr/lib", "lib"));
    CHECK_OK(symlink("usr/lib64", "lib64"));
    CHECK_OK(unsetenv("LD_PRELOAD"));
}

void replace_root() {
    const char* socket_directory = std::getenv("PINBELL_DIR");
    if (socket_directory == nullptr) fail_test(SourceLocation(), "PINBELL_DIR is not set");
    CHECK(mkdir(socket_directory, 0700) == 0 || errno == EEXIST);
    // Enters it first, because the new root may be mounted over it.
    CHECK_OK(chdir(socket_directory));
    CHECK_OK(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
    CHECK_OK(mount("root", "/dev", "tmpfs", 0, "size=1m"));
    CHECK_OK(mkdir("/dev/volume", 0700));
    CHECK_OK(mount(".", "/dev/volume", nullptr, MS_BIND, nullptr));
    CHECK_OK(chdir("/dev"));
    CHECK_OK(mkdir("dev", 0755));
    mount_file_system("dev/shm", "tmpfs", "size=64m");
    mount_file_system("proc", "proc", nullptr);
    mount_usr();
    CHECK_OK(syscall(SYS_pivot_root, ".", "."));
    CHECK_OK(umount2(".", MNT_DETACH));
    CHECK_OK(setenv("PINBELL_DIR", "/volume", 1));
}

struct stat stat_path(const char* path) {
    struct stat status{};
    CHECK_OK(stat(path, &status));
    return status;
}

}  // namespace

// unshare(CLONE_NEWPID) applies only to the caller's children. An intermediate process calls it,
// forks and exits; its child is reparented to this subreaper.
pid_t fork_into_container() {
    int pid_pipe[2];
    CHECK_OK(pipe2(pid_pipe, O_CLOEXEC));
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t child = 0;
    if (const pid_t intermediate_pid = CHECK_OK(fork()); intermediate_pid != 0) {
        CHECK_EQ(TEMP_FAILURE_RETRY(read(pid_pipe[0], &child, sizeof child)), sizeof child);
        CHECK_OK(TEMP_FAILURE_RETRY(waitpid(intermediate_pid, nullptr, 0)));
    } else {
        enter_new_namespaces();
        child = CHECK_OK(fork());
        if (child != 0) _exit(write(pid_pipe[1], &child, sizeof child) < 0);
        replace_root();
    }
    close(pid_pipe[0]);
    close(pid_pipe[1]);
    return child;
}

NamespaceIds get_namespace_ids() {
    return {stat_path("/proc/self/ns/user").st_ino, stat_path("/proc/self/ns/pid").st_ino,
            stat_path("/proc/self/ns/mnt").st_ino,  stat_path("/proc/self/ns/net").st_ino,
            stat_path("/dev/shm").st_dev,           stat_path("/").st_dev};
}

}  // namespace harness
