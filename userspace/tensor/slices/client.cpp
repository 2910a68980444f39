#include <array>
#include <mutex>

#include "tensor/allocation.hpp"
#include "tensor/errors.hpp"
#include "tensor/slices/connection.hpp"
#include "tensor/targets.hpp"

namespace pinbell::tensor {
namespace {

using Item = TensorIndex::Item;

void check_keys(Client::Keys keys, uint64_t row_count, std::string_view table_name) {
    const auto invalid_key = std::ranges::find_if(
        keys, [=](int64_t key) { return static_cast<uint64_t>(key) >= row_count; });
    if (invalid_key == keys.end()) return;
    if (row_count == 0)
        throw_formatted("key {} is out of range: {} has no rows", *invalid_key, table_name);
    throw_formatted("key {} is out of range: {} has keys 0 to {}", *invalid_key, table_name,
                    row_count - 1);
}

/// Calls `visit(name, item)` for each tensor in `names`; by default, for all.
template <class Visit>
void for_each_named(const TensorIndex& tensor_index, const Client::Names& names, Visit&& visit) {
    if (!names) {
        for (const auto& [name, item] : tensor_index.items) visit(name, item);
        return;
    }
    for (const std::string& name : *names) visit(name, find_tensor(tensor_index.items, name));
}

Spec get_row_spec(const Spec& table) {
    return {table.dtype, {table.shape.begin() + 1, table.shape.end()}};
}

Tensors load_slice(const std::vector<std::byte>& checkpoint) try {
    return Reader(Bytes(checkpoint)).load();
} catch (const BadCheckpoint&) {
    throw_formatted<Unavailable>("a slice in the server's buffer is corrupt");
}

}  // namespace

class Client::State {
public:
    State(const rendezvous::ServerUri& server, const std::string& device)
        : connection_(server, device) {}

    uint64_t get_version() {
        const auto guard = lock_call();
        return connection_.read_version_header().version;
    }

    /// Runs `work` with a lease on the latest version.
    template <class Work>
    auto run_with_lease(Work&& work) {
        const auto guard = lock_call();
        header_ = connection_.acquire_lease();
        std::optional<decltype(work())> result;
        try {
            read_tensor_index();
            result = work();
        } catch (...) {
            connection_.release_lease();  // throws Unavailable if the cause was a disconnection
            throw;
        }
        connection_.release_lease();
        return std::move(*result);
    }

    Specs get_specs() const;
    Snapshot fetch(const Names& names);
    uint64_t fetch_into(const Targets& targets);
    Snapshot view(const Names& names) const;
    Snapshot gather(Keys keys, const Names& names);
    std::vector<Snapshot> read_slices(Keys keys);

private:
    std::unique_lock<std::mutex> lock_call() {
        if (owner_pid_ != getpid())
            throw_formatted(
                "the client belongs to the parent process; create a new one after fork");
        return std::unique_lock(mutex_);
    }

    void read_tensor_index();
    std::vector<Snapshot> read_selected_slices(Keys keys);

    const pid_t owner_pid_ = getpid();
    std::mutex mutex_;  // guards the members below
    Connection connection_;
    VersionHeader header_{};
    uint64_t index_id_ = 0;
    TensorIndex tensor_index_;
};

void Client::State::read_tensor_index() {
    if (index_id_ == header_.index_id) return;
    std::string text(std::min(header_.index_bytes, header_.index.region.length_bytes), '\0');
    const ReadRange range{0, text.size(), reinterpret_cast<std::byte*>(text.data())};
    connection_.read(header_.index, {&range, 1});
    tensor_index_ = TensorIndex::parse(text, header_.tensors.region.length_bytes);
    index_id_ = header_.index_id;
}

Specs Client::State::get_specs() const {
    Specs specs;
    for (const auto& [name, item] : tensor_index_.items) specs.emplace(name, item.spec);
    return specs;
}

Snapshot Client::State::fetch(const Names& names) {
    Snapshot snapshot{header_.version};
    std::vector<ReadRange> ranges;
    for_each_named(tensor_index_, names, [&](const std::string& name, const Item& item) {
        ranges.push_back(
            {item.offset, item.length, allocate_tensor(snapshot.tensors, name, item.spec)});
    });
    connection_.read(header_.tensors, ranges);
    return snapshot;
}

uint64_t Client::State::fetch_into(const Targets& targets) {
    std::vector<ReadRange> ranges;
    for_each_target(
        targets,
        [&](const std::string& name) { return find_tensor(tensor_index_.items, name).spec; },
        [&](const std::string& name, std::byte* destination) {
            const Item& item = tensor_index_.items.at(name);
            ranges.push_back({item.offset, item.length, destination});
        });
    connection_.read(header_.tensors, ranges);
    return header_.version;
}

Snapshot Client::State::view(const Names& names) const {
    Snapshot snapshot{header_.version};
    const auto mapping = connection_.map_view(header_.tensors);
    for_each_named(tensor_index_, names, [&](const std::string& name, const Item& item) {
        snapshot.tensors.try_emplace(name, item.spec,
                                     Bytes(mapping->data() + item.offset, item.length), mapping);
    });
    return snapshot;
}

Snapshot Client::State::gather(Keys keys, const Names& names) {
    if (tensor_index_.max_key && !tensor_index_.has_selector)
        check_keys(keys, *tensor_index_.max_key + 1, "the server");
    Snapshot snapshot{header_.version};
    for_each_named(tensor_index_, names, [&](const std::string& name, const Item& item) {
        if (item.spec.shape.empty())
            throw_formatted("tensor {} is a scalar, which has no rows", quote(name));
        check_keys(keys, item.spec.shape[0], quote(name));
        Spec stacked = item.spec;
        stacked.shape[0] = keys.size();
        connection_.read_rows(header_.tensors, item.offset, get_row_spec(item.spec).bytes(), keys,
                              allocate_tensor(snapshot.tensors, name, stacked));
    });
    return snapshot;
}

std::vector<Snapshot> Client::State::read_slices(Keys keys) {
    if (tensor_index_.has_selector) return read_selected_slices(keys);
    std::vector<Snapshot> slices(keys.size(), {header_.version});
    for (const auto& [name, stacked] : gather(keys, {}).tensors) {
        const Spec row = get_row_spec(stacked.spec());
        for (size_t i = 0; i < keys.size(); ++i)
            slices[i].tensors.try_emplace(
                name, row, stacked.data().subspan(i * row.bytes(), row.bytes()), stacked.owner());
    }
    return slices;
}

std::vector<Snapshot> Client::State::read_selected_slices(Keys keys) {
    check_keys(keys, tensor_index_.max_key.value_or(0) + 1, "the server");
    std::vector<std::array<uint64_t, 2>> bounds(keys.size());
    std::vector<ReadRange> ranges(keys.size());
    for (size_t i = 0; i < keys.size(); ++i)
        ranges[i] = {header_.index_bytes + keys[i] * sizeof(uint64_t), sizeof bounds[i],
                     reinterpret_cast<std::byte*>(&bounds[i])};
    connection_.read(header_.index, ranges);

    std::vector<std::vector<std::byte>> checkpoints(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
        checkpoints[i].resize(
            std::min(bounds[i][1] - bounds[i][0], header_.index.region.length_bytes));
        ranges[i] = {bounds[i][0], checkpoints[i].size(), checkpoints[i].data()};
    }
    connection_.read(header_.index, ranges);
    std::vector<Snapshot> slices;
    slices.reserve(keys.size());
    for (auto& checkpoint : checkpoints)
        slices.push_back({header_.version, load_slice(std::exchange(checkpoint, {}))});
    return slices;
}

Client::Client(std::string_view served_at, const std::string& device)
    : state_(std::make_unique<State>(rendezvous::ServerUri::parse(served_at), device)) {}

Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

uint64_t Client::version() {
    return state_->get_version();
}

Specs Client::specs() {
    return state_->run_with_lease([&] { return state_->get_specs(); });
}

Snapshot Client::fetch(const Names& names) {
    return state_->run_with_lease([&] { return state_->fetch(names); });
}

uint64_t Client::fetch_into(const Targets& targets) {
    return state_->run_with_lease([&] { return state_->fetch_into(targets); });
}

Snapshot Client::view(const Names& names) {
    return state_->run_with_lease([&] { return state_->view(names); });
}

// Copies `keys`, which another thread could modify between validation and use.
Snapshot Client::gather(Keys keys, const Names& names) {
    const std::vector keys_copy(keys.begin(), keys.end());
    return state_->run_with_lease([&] { return state_->gather(keys_copy, names); });
}

std::vector<Snapshot> Client::slices(Keys keys) {
    const std::vector keys_copy(keys.begin(), keys.end());
    return state_->run_with_lease([&] { return state_->read_slices(keys_copy); });
}

std::vector<std::string> Client::slice_checkpoints(Keys keys, Format format) {
    std::vector<std::string> checkpoints;
    for (const Snapshot& slice : slices(keys)) {
        Builder builder = BuilderFactory(format).create();
        for (const auto& [name, tensor] : slice.tensors) builder.add(name, tensor);
        checkpoints.push_back(builder.build());
    }
    return checkpoints;
}

}  // namespace pinbell::tensor
