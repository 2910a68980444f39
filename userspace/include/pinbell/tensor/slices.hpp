// Publishing tensors, and fetching them or their slices from other processes.
#pragma once

#include <pinbell/tensor/checkpoint.hpp>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

/// Computes the slice for `key`.
using Selector = std::function<Tensors(const Tensors& tensors, uint64_t key)>;

/// Without a selector, slice `key` is row `key` of each tensor, and `max_key` must be less than
/// every tensor's row count.
struct Slicing {
    std::optional<uint64_t> max_key;
    Selector selector;
};

/// The server has withdrawn, has exited, or has not published a version yet.
class Unavailable : public std::runtime_error {
public:
    using runtime_error::runtime_error;
};

/// Tensors allocated in a server's buffer, which the caller fills and publishes with no copy.
class Draft {
public:
    /// The initial contents are unspecified. After publish() the memory is a copy-on-write mapping
    /// of that version, so stores are visible only to this process.
    const Targets& targets() const;

    struct State;

private:
    friend class Server;
    explicit Draft(std::shared_ptr<State> state) : state_(std::move(state)) {}

    std::shared_ptr<State> state_;
};

struct ServerOptions {
    std::string device;         // as for pinbell_open()
    std::string address = "0";  // as for pinbell_listen(); clients dial it unchanged
};

/// Thread-safe. The destructor calls withdraw().
class Server {
public:
    explicit Server(const ServerOptions& options = {});
    Server(Server&&) noexcept;
    Server& operator=(Server&&) noexcept;
    ~Server();

    /// The URI that a Client connects to. It contains the secret that grants read access.
    const std::string& served_at() const;

    /// Copies `tensors`, and returns the new version number, starting at 1. If it throws, the
    /// previous version stays published.
    uint64_t publish(const Tensors& tensors, const Slicing& slicing = {});
    Draft allocate(const Specs& specs);
    uint64_t publish(const Draft& draft, const Slicing& slicing = {});

    void withdraw();
    /// The total size of the server's buffers, and the number of buffers that it has created.
    uint64_t held_bytes() const;
    uint64_t buffers_made() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

/// The result of one fetch; all tensors belong to `version`.
struct Snapshot {
    uint64_t version;
    Tensors tensors;
};

/// Thread-safe; calls are serialized.
class Client {
public:
    using Names = std::optional<std::vector<std::string>>;  // by default, all
    using Keys = std::span<const int64_t>;

    /// An empty `device` selects $PINBELL_DEVICE if that is set and the server uses an adapter, and
    /// otherwise the device with the name of the server's.
    explicit Client(std::string_view served_at, const std::string& device = {});
    Client(Client&&) noexcept;
    Client& operator=(Client&&) noexcept;
    ~Client();

    /// The latest version number, or 0 before the first publish().
    uint64_t version();
    Specs specs();

    Snapshot fetch(const Names& names = {});
    /// Returns the version number that it read.
    uint64_t fetch_into(const Targets& targets);
    /// Maps the tensors copy-on-write, and throws if the server's memory cannot be mapped. The
    /// version stays valid while any of its tensors exists; stores are private to this view.
    Snapshot view(const Names& names = {});

    /// Returns the rows `keys` of each tensor, stacked in the order of `keys`.
    Snapshot gather(Keys keys, const Names& names = {});
    /// Returns one slice for each key.
    std::vector<Snapshot> slices(Keys keys);
    std::vector<std::string> slice_checkpoints(Keys keys, Format format = Format::safetensors);

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace pinbell::tensor
#pragma GCC visibility pop
