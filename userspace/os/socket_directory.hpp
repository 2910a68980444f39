// PINBELL_DIR: the private directory in which one user's processes discover each other.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"

namespace pinbell::os {

/// Each listener has two sockets. The one in the directory is reachable from other network
/// namespaces. The abstract one survives removal of the directory, chroot() and setuid().
class SocketDirectory {
public:
    /// Creates the directory if necessary. Throws EACCES unless this user owns it and no other user
    /// can write to it.
    explicit SocketDirectory(const std::string& path);

    /// Equal for all processes that share the directory, even after it is recreated. Differs
    /// between hosts and between boots.
    uint64_t get_identity() const { return identity_; }
    const Descriptor& get_descriptor() const { return directory_; }
    /// Returns the generation: how many times the directory has been recreated.
    uint32_t recreate_if_removed() const;

    /// Returns no descriptor if no process has `process_index`.
    Descriptor connect(uint32_t process_index) const {
        return connect(std::to_string(process_index));
    }
    /// Returns no descriptor if no process of this user listens on `name`.
    Descriptor connect(std::string_view name) const;
    /// Like connect(), but only for a listener in this network namespace.
    Descriptor connect_abstract(std::string_view name) const;
    /// Does not wake a listener whose socket is in the directory.
    bool has_listener(std::string_view name) const;
    /// Returns a new open file description of the directory, to hold locks on.
    Descriptor reopen() const;

    /// A name and its listening sockets, both released on destruction.
    class NamedSocket {
    public:
        /// The caller must ensure that no live process uses `name` in this directory.
        NamedSocket(const SocketDirectory& directory, std::string name);
        ~NamedSocket();
        NamedSocket(const NamedSocket&) = delete;
        NamedSocket& operator=(const NamedSocket&) = delete;

        /// The socket in the directory and the abstract one. Either may be empty.
        const std::array<Descriptor, 2>& get_listeners() const { return listeners_; }

    protected:
        explicit NamedSocket(const SocketDirectory& directory) : directory_(directory) {}

        /// Returns false if `name` is in use.
        bool try_listen(std::string name);

    private:
        void remove_socket_file() const;

        const SocketDirectory& directory_;
        std::string name_;
        uint32_t generation_ = 0;
        std::array<Descriptor, 2> listeners_;
    };

    /// A NamedSocket whose name is this process's index.
    class ProcessSocket : public NamedSocket {
    public:
        /// Removes stale sockets, then takes a free index in [1, limit).
        ProcessSocket(const SocketDirectory& directory, uint32_t limit);

        uint32_t get_process_index() const { return process_index_; }

    private:
        uint32_t process_index_ = 0;
    };

private:
    /// Returns no value if this process can no longer access the directory.
    std::optional<std::string> get_socket_path(std::string_view name) const;
    std::string get_abstract_address(std::string_view name) const;
    Descriptor keep_if_trusted(Descriptor socket) const;
    void remove_stale_sockets() const;
    /// Removes stale sockets, and returns a lock to hold while binding.
    Descriptor lock_for_bind() const;

    const std::string path_;
    const uid_t owner_;
    const Descriptor directory_;
    const uint64_t identity_;
    mutable std::atomic<uint32_t> generation_{0};
};

}  // namespace pinbell::os
