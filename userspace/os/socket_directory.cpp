#include "os/socket_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <format>
#include <string_view>
#include <utility>

#include "os/deadline.hpp"
#include "os/file_system.hpp"
#include "os/hash.hpp"
#include "os/random.hpp"
#include "os/socket.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {
namespace {

constexpr std::string_view socket_suffix = ".pinbell";
constexpr ErrorCause directory_cause = ErrorCause::socket_directory;

Descriptor open_private_directory(const std::string& path) {
    const std::string operation = std::format("use {} as PINBELL_DIR", quote(path));
    if (mkdir(path.c_str(), S_IRWXU) < 0 && errno != EEXIST)
        throw_errno(operation, directory_cause);
    // In a shared directory such as /dev/shm, another user could have created a symbolic link.
    if (struct stat link{}; lstat(path.c_str(), &link) == 0 && S_ISLNK(link.st_mode) &&
                            link.st_uid != geteuid() && link.st_uid != 0) {
        throw_error(directory_cause, EACCES, "cannot {}: it is a symbolic link owned by user {}",
                    operation, link.st_uid);
    }
    Descriptor directory = Descriptor::create(
        operation, [&] { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); },
        directory_cause);
    struct stat status{};
    check_syscall(fstat(directory.get(), &status), "stat PINBELL_DIR", directory_cause);
    if (status.st_uid != geteuid()) {
        throw_error(directory_cause, EACCES,
                    "{} belongs to user {}; set PINBELL_DIR to a directory that you own",
                    quote(path), status.st_uid);
    }
    if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw_error(directory_cause, EACCES,
                    "other users can write to {}; give it mode 0700, or set PINBELL_DIR",
                    quote(path));
    }
    return directory;
}

/// Identifies the directory by its parent's inode and its own name, which survive its recreation. A
/// process that has it as a mount point sees neither, so the first result is stored in a symbolic
/// link.
std::string get_location(const Descriptor& directory) {
    struct statx own{};
    struct statx parent{};
    check_syscall(statx(directory.get(), "", AT_EMPTY_PATH, STATX_INO, &own), "stat PINBELL_DIR",
                  directory_cause);
    check_syscall(statx(directory.get(), "..", 0, STATX_INO, &parent), "stat PINBELL_DIR's parent",
                  directory_cause);
    const std::string name =
        std::filesystem::read_symlink(get_proc_fd_path(directory.get())).filename();
    const bool is_mount_point = (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    std::string location =
        std::format("{}:{}:{}:{:x}", own.stx_dev_major, own.stx_dev_minor,
                    is_mount_point ? own.stx_ino : parent.stx_ino, compute_stable_hash(name));
    // The name has the inode number, so that a copy of the directory ignores the link.
    const std::string link = std::format(".location-{}", own.stx_ino);
    if (symlinkat(location.c_str(), directory.get(), link.c_str()) == 0) return location;
    std::array<char, 128> stored{};
    return readlinkat(directory.get(), link.c_str(), stored.data(), stored.size() - 1) > 0
               ? stored.data()
               : location;
}

uint64_t compute_identity(const Descriptor& directory) {
    const Descriptor source = Descriptor::create(
        "read the boot id in /proc",
        [] { return open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC); },
        ErrorCause::proc_not_mounted);
    std::array<char, 64> boot{};
    check_syscall(read(source.get(), boot.data(), boot.size() - 1), "read the boot id in /proc",
                  ErrorCause::proc_not_mounted);
    return compute_stable_hash(std::format("{} {}", boot.data(), get_location(directory)));
}

}  // namespace

SocketDirectory::SocketDirectory(const std::string& path)
    : path_(std::filesystem::absolute(path)),
      owner_(geteuid()),
      directory_(open_private_directory(path)),
      identity_(compute_identity(directory_)) {}

uint32_t SocketDirectory::recreate_if_removed() const {
    const auto is_removed = [&] {
        struct stat status{};
        return fstat(directory_.get(), &status) == 0 && status.st_nlink == 0;
    };
    if (is_removed() && get_socket_path("")) {
        const ForkGuard guard;  // also excludes other threads
        // If this fails, the abstract sockets still work.
        catch_to_errno("recreating PINBELL_DIR", [&] {
            if (!is_removed()) return;
            directory_.replace_file(open_private_directory(path_));
            ++generation_;
            get_location(directory_);
        });
    }
    return generation_;
}

// The path goes through /proc, so it names the directory that was checked and fits sun_path.
std::optional<std::string> SocketDirectory::get_socket_path(std::string_view name) const {
    const std::string directory = get_proc_fd_path(directory_.get());
    if (faccessat(AT_FDCWD, directory.c_str(), W_OK | X_OK, AT_EACCESS) < 0) return std::nullopt;
    return std::format("{}/{}{}", directory, name, socket_suffix);
}

std::string SocketDirectory::get_abstract_address(std::string_view name) const {
    return std::format("{}pinbell/{:016x}/{}", '\0', identity_, name);
}

// A listener's credentials are those at its listen(), and it may since have dropped root, as we may
// have. It checks our credentials against its current user.
Descriptor SocketDirectory::keep_if_trusted(Descriptor socket) const {
    if (!socket) return {};
    const uid_t user = get_peer_credentials(socket).uid;
    return user == owner_ || user == geteuid() ? std::move(socket) : Descriptor();
}

Descriptor SocketDirectory::connect(std::string_view name) const {
    recreate_if_removed();
    const auto path = get_socket_path(name);
    Descriptor socket = path ? keep_if_trusted(connect_unix(*path)) : Descriptor();
    return socket ? std::move(socket) : connect_abstract(name);
}

Descriptor SocketDirectory::connect_abstract(std::string_view name) const {
    return keep_if_trusted(connect_unix(get_abstract_address(name)));
}

bool SocketDirectory::has_listener(std::string_view name) const {
    recreate_if_removed();
    const auto path = get_socket_path(name);
    return (path && is_listening(*path)) || connect_abstract(name);
}

Descriptor SocketDirectory::reopen() const {
    return Descriptor::create(
        "lock PINBELL_DIR", [&] { return openat(directory_.get(), ".", O_RDONLY | O_CLOEXEC); },
        directory_cause);
}

void SocketDirectory::remove_stale_sockets() const {
    const std::string directory = get_proc_fd_path(directory_.get());
    for (const std::string& name : list_directory(directory_.get(), ".")) {
        const std::string path = std::format("{}/{}", directory, name);
        if (struct stat status{}; name.ends_with(socket_suffix) &&
                                  stat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
                                  is_stale_socket(path))
            unlink(path.c_str());
    }
}

// A socket appears stale while it is being bound, so the sweep takes the lock exclusively and
// binding takes it shared. Both waits are bounded, because the holder may be stopped.
Descriptor SocketDirectory::lock_for_bind() const {
    recreate_if_removed();
    if (!get_socket_path("")) return {};
    Descriptor lock = reopen();
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) remove_stale_sockets();
    wait_until(std::chrono::seconds(1), [&] { return flock(lock.get(), LOCK_SH | LOCK_NB) == 0; });
    return lock;
}

SocketDirectory::NamedSocket::NamedSocket(const SocketDirectory& directory, std::string name)
    : NamedSocket(directory) {
    const Descriptor lock = directory.lock_for_bind();
    // Remove a stale socket, in case the sweep was skipped.
    if (const auto path = directory.get_socket_path(name)) unlink(path->c_str());
    if (!try_listen(std::move(name)))
        throw_error(directory_cause, EADDRINUSE, "the socket name {} in PINBELL_DIR is in use",
                    name_);
}

bool SocketDirectory::NamedSocket::try_listen(std::string name) {
    name_ = std::move(name);
    generation_ = directory_.generation_;
    auto& [in_directory, abstract] = listeners_;
    if (const auto path = directory_.get_socket_path(name_)) {
        in_directory = listen_unix(*path);
        if (!in_directory) return false;
    }
    abstract = listen_unix(directory_.get_abstract_address(name_));
    // Any user can bind an abstract name, which must not prevent us from listening.
    if (abstract || (in_directory && !directory_.connect_abstract(name_))) return true;
    remove_socket_file();
    in_directory = {};
    return false;
}

void SocketDirectory::NamedSocket::remove_socket_file() const {
    if (listeners_[0] && generation_ == directory_.generation_)
        unlinkat(directory_.directory_.get(), std::format("{}{}", name_, socket_suffix).c_str(), 0);
}

SocketDirectory::NamedSocket::~NamedSocket() {
    // A child between fork() and exec() may briefly hold a duplicate.
    if (listeners_[1]) disconnect(listeners_[1]);
    catch_to_errno("removing a socket from PINBELL_DIR", [&] { remove_socket_file(); });
}

SocketDirectory::ProcessSocket::ProcessSocket(const SocketDirectory& directory, uint32_t limit)
    : NamedSocket(directory) {
    const Descriptor lock = directory.lock_for_bind();

    // A random start delays the reuse of an exited process's QP numbers.
    const uint64_t start = get_random_bits() % limit;
    for (uint32_t step = 0; step < limit; ++step) {
        process_index_ = (start + step) % limit;
        if (process_index_ != 0 && try_listen(std::to_string(process_index_))) return;
    }
    throw_error(directory_cause, EUSERS,
                "{} processes already use this PINBELL_DIR, which is the maximum", limit - 1);
}

}  // namespace pinbell::os
