#include <algorithm>
#include <ranges>

#include "os/random.hpp"
#include "tensor/errors.hpp"
#include "tensor/slices/buffer.hpp"
#include "tensor/slices/client_table.hpp"
#include "tensor/slices/layout.hpp"

namespace pinbell::tensor {
namespace {

struct PooledBuffer {
    std::unique_ptr<Buffer> buffer;
    uint64_t version = 0;  // the last version stored in the buffer
};

}  // namespace

struct Draft::State {
    State(Layout draft_layout, PooledBuffer draft_buffer)
        : layout(std::move(draft_layout)),
          pooled(std::move(draft_buffer)),
          mapping(reopen_with_shared_lock(pooled.buffer->get_file(), true),
                  pooled.buffer->get_bytes().size(), BufferMapping::Mode::write) {
        for (const auto& [name, item] : layout.tensor_index.items)
            targets[name] = {item.spec, mapping.data() + item.offset};
    }

    ~State() {
        // A forked child shares the buffer, which the parent may have published since.
        if (owner_pid != getpid()) static_cast<void>(pooled.buffer.release());
    }

    const pid_t owner_pid = getpid();
    const Layout layout;
    PooledBuffer pooled;  // empty after publish()
    BufferMapping mapping;
    Targets targets;
};

const Targets& Draft::targets() const {
    if (!state_) throw_formatted("the draft is empty; use Server::allocate()");
    return state_->targets;
}

class Server::State {
public:
    explicit State(const ServerOptions& options);

    uint64_t publish(const Tensors& tensors, const Slicing& slicing);
    std::shared_ptr<Draft::State> allocate(const Specs& specs);
    uint64_t publish(const std::shared_ptr<Draft::State>& draft, const Slicing& slicing);
    void withdraw();
    uint64_t get_held_bytes();
    uint64_t get_buffer_count();

    /// A forked child shares the files, and must not free them.
    bool is_inherited() const { return owner_pid_ != getpid(); }

    std::string served_at;

private:
    std::unique_lock<std::mutex> lock_call();
    void check_serving() const;
    std::vector<PooledBuffer> take_free_buffers();
    PooledBuffer acquire_buffer(std::vector<PooledBuffer>& free_buffers, uint64_t length_bytes);
    uint64_t commit_version(PooledBuffer tensors, PooledBuffer index,
                            const IndexBuffer& index_buffer);

    const pid_t owner_pid_ = getpid();
    std::mutex mutex_;  // guards the members below
    std::shared_ptr<const Device> device_;
    std::vector<PooledBuffer> buffers_;
    VersionHeader header_{};
    std::string index_json_;
    uint64_t created_buffer_count_ = 0;
    std::optional<ClientTable> client_table_;  // last: disconnects before buffers_ is freed
};

Server::State::State(const ServerOptions& options)
    : device_(std::make_shared<Device>(options.device.c_str())) {
    const std::string secret = os::generate_random_token();
    const std::string address =
        client_table_.emplace(*device_, options.address, secret).get_address();
    served_at = rendezvous::ServerUri{address, device_->info().name, secret}.to_string();
}

/// Checks for a fork first, since a thread of the parent may have held the mutex at fork().
std::unique_lock<std::mutex> Server::State::lock_call() {
    if (is_inherited())
        throw_formatted("the server belongs to the parent process; create a new one after fork");
    return std::unique_lock(mutex_);
}

void Server::State::check_serving() const {
    if (!client_table_) throw_formatted("the server has withdrawn");
}

/// Removes and returns the unleased buffers, smallest first. Drops those that a view has locked.
std::vector<PooledBuffer> Server::State::take_free_buffers() {
    check_serving();
    const std::vector<uint64_t> leases =
        client_table_->get_leases();  // NOLINT(bugprone-unchecked-optional-access)
    const auto is_in_use = [&](const PooledBuffer& pooled) {
        return pooled.version == header_.version ||
               std::ranges::any_of(leases, [&](uint64_t lease) {
                   return is_version_leased(lease, pooled.version);
               });
    };
    const auto unused = std::partition(buffers_.begin(), buffers_.end(), is_in_use);
    std::vector<PooledBuffer> free_buffers(std::make_move_iterator(unused),
                                           std::make_move_iterator(buffers_.end()));
    buffers_.erase(unused, buffers_.end());
    std::erase_if(free_buffers, [](const PooledBuffer& pooled) {
        return has_shared_lock(pooled.buffer->get_file());
    });
    std::ranges::sort(free_buffers, {},
                      [](const PooledBuffer& pooled) { return pooled.buffer->get_bytes().size(); });
    return free_buffers;
}

PooledBuffer Server::State::acquire_buffer(std::vector<PooledBuffer>& free_buffers,
                                           uint64_t length_bytes) {
    const auto found = std::ranges::find_if(free_buffers, [&](const PooledBuffer& pooled) {
        return pooled.buffer->can_reuse_for(length_bytes);
    });
    PooledBuffer acquired;
    if (found == free_buffers.end()) {
        acquired.buffer = std::make_unique<Buffer>(device_, ++created_buffer_count_, length_bytes);
    } else {
        acquired = std::move(*found);
        free_buffers.erase(found);
    }
    return acquired;
}

uint64_t Server::State::commit_version(PooledBuffer tensors, PooledBuffer index,
                                       const IndexBuffer& index_buffer) {
    index_buffer.fill(index.buffer->get_bytes());
    buffers_.reserve(buffers_.size() + 2);
    const bool is_index_unchanged = index_buffer.get_index_json() == index_json_;
    index_json_ = index_buffer.get_index_json();
    tensors.version = index.version = header_.version + 1;
    header_ = {tensors.version, tensors.buffer->get_descriptor(), index.buffer->get_descriptor(),
               index_json_.size(), header_.index_id + (is_index_unchanged ? 0 : 1)};
    buffers_.push_back(std::move(tensors));
    buffers_.push_back(std::move(index));
    client_table_->publish_header(header_);  // NOLINT(bugprone-unchecked-optional-access)
    return header_.version;
}

uint64_t Server::State::publish(const Tensors& tensors, const Slicing& slicing) {
    const Layout layout(tensors);
    const IndexBuffer index_buffer(layout.tensor_index, tensors, slicing);
    const auto guard = lock_call();
    std::vector<PooledBuffer> free_buffers = take_free_buffers();
    PooledBuffer data = acquire_buffer(free_buffers, layout.size_bytes);
    PooledBuffer index = acquire_buffer(free_buffers, index_buffer.get_size_bytes());
    free_buffers.clear();
    layout.fill(data.buffer->get_bytes(), tensors);
    return commit_version(std::move(data), std::move(index), index_buffer);
}

std::shared_ptr<Draft::State> Server::State::allocate(const Specs& specs) {
    Layout layout(specs);
    const auto guard = lock_call();
    std::vector<PooledBuffer> free_buffers = take_free_buffers();
    PooledBuffer data = acquire_buffer(free_buffers, layout.size_bytes);
    // The rest return to the pool, since publish() still needs an index buffer.
    buffers_.append_range(std::views::as_rvalue(free_buffers));
    return std::make_shared<Draft::State>(std::move(layout), std::move(data));
}

uint64_t Server::State::publish(const std::shared_ptr<Draft::State>& draft,
                                const Slicing& slicing) {
    if (!draft) throw_formatted("the draft is empty; use allocate()");
    const IndexBuffer index_buffer(
        draft->layout.tensor_index,
        draft->layout.make_tensors({draft->mapping.data(), draft->mapping.size()}, draft), slicing);
    const auto guard = lock_call();
    check_serving();
    if (!draft->pooled.buffer || !draft->pooled.buffer->is_on_device(*device_))
        throw_formatted("the draft is already published, or belongs to another server");
    std::vector<PooledBuffer> free_buffers = take_free_buffers();
    PooledBuffer index = acquire_buffer(free_buffers, index_buffer.get_size_bytes());
    draft->mapping.remap_as_view(reopen_with_shared_lock(draft->pooled.buffer->get_file()));
    return commit_version(std::exchange(draft->pooled, {}), std::move(index), index_buffer);
}

void Server::State::withdraw() {
    if (is_inherited()) return;
    const auto guard = lock_call();
    client_table_.reset();
    buffers_.clear();
    device_.reset();
}

uint64_t Server::State::get_held_bytes() {
    const auto guard = lock_call();
    uint64_t total = 0;
    for (const PooledBuffer& pooled : buffers_) total += pooled.buffer->get_bytes().size();
    return total;
}

uint64_t Server::State::get_buffer_count() {
    const auto guard = lock_call();
    return created_buffer_count_;
}

Server::Server(const ServerOptions& options) : state_(std::make_unique<State>(options)) {}

Server::Server(Server&&) noexcept = default;

Server& Server::operator=(Server&& other) noexcept {
    Server moved(std::move(other));
    state_.swap(moved.state_);
    return *this;
}

Server::~Server() {
    if (state_ && state_->is_inherited()) static_cast<void>(state_.release());
}

const std::string& Server::served_at() const {
    return state_->served_at;
}

uint64_t Server::publish(const Tensors& tensors, const Slicing& slicing) {
    return state_->publish(tensors, slicing);
}

Draft Server::allocate(const Specs& specs) {
    return Draft(state_->allocate(specs));
}

uint64_t Server::publish(const Draft& draft, const Slicing& slicing) {
    return state_->publish(draft.state_, slicing);
}

void Server::withdraw() {
    state_->withdraw();
}

uint64_t Server::held_bytes() const {
    return state_->get_held_bytes();
}

uint64_t Server::buffers_made() const {
    return state_->get_buffer_count();
}

}  // namespace pinbell::tensor
