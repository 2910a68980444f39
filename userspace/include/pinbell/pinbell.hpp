// Move-only RAII wrappers for the objects of <pinbell/pinbell.h>, whose manual pages describe each
// call. A failed call throws Error. Destructors ignore errors; reset() throws. Requires C++17.
#pragma once

#include <pinbell/pinbell.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace pinbell {

class Error : public std::runtime_error {
public:
    explicit Error(int code) : std::runtime_error(pinbell_last_error()), code_(code) {}
    std::error_code code() const { return {code_, std::generic_category()}; }

private:
    int code_;
};

namespace detail {

inline int check_result(int result) {
    if (result < 0) throw Error(-result);
    return result;
}

/// Returns `-allowed_error` instead of throwing it: a full queue, or a timeout.
inline int check_result(int result, int allowed_error) {
    return result == -allowed_error ? result : check_result(result);
}

/// `Id{}` means that it owns nothing.
template <class Id, auto destroy>
class Owner {
public:
    Owner() = default;
    Owner(Owner&& other) noexcept : id_(std::exchange(other.id_, Id{})) {}
    Owner& operator=(Owner&& other) noexcept {
        Owner previous(std::move(other));
        std::swap(id_, previous.id_);
        return *this;
    }
    ~Owner() {
        if (*this) destroy(id_);
    }

    /// Keeps ownership if it throws.
    void reset() {
        if (*this) check_result(destroy(id_));
        id_ = Id{};
    }

    Id get() const { return id_; }
    explicit operator bool() const { return id_ != Id{}; }

protected:
    Id id_{};
};

using DeviceScopedId = std::pair<pinbell_device*, uint32_t>;

template <int (*call)(pinbell_device*, uint32_t)>
int call_with_id(DeviceScopedId id) {
    return call(id.first, id.second);
}

template <class Info, class... Arguments, class Query>
Info query_info(Query call, Arguments... arguments) {
    Info info{};
    info.size = sizeof info;
    check_result(call(arguments..., &info));
    return info;
}

}  // namespace detail

class Device : public detail::Owner<pinbell_device*, pinbell_close> {
public:
    explicit Device(const char* name = nullptr) { detail::check_result(pinbell_open(name, &id_)); }

    pinbell_device_info info() const {
        return detail::query_info<pinbell_device_info>(pinbell_query_device, id_);
    }
};

class Memory : public detail::Owner<void*, pinbell_free> {
public:
    Memory() = default;
    explicit Memory(size_t length_bytes) {
        detail::check_result(pinbell_alloc(length_bytes, &id_));
    }
};

class Region
    : public detail::Owner<detail::DeviceScopedId, detail::call_with_id<pinbell_deregister>> {
public:
    Region() = default;
    Region(const Device& device, void* memory, size_t length_bytes, unsigned access) {
        detail::check_result(
            pinbell_register(device.get(), memory, length_bytes, access, &record_));
        id_ = {device.get(), record_.lkey};
    }
    Region(const Device& device, int dma_buffer, uint64_t offset, size_t length_bytes,
           unsigned access) {
        detail::check_result(pinbell_register_dmabuf(device.get(), dma_buffer, offset, length_bytes,
                                                     access, &record_));
        id_ = {device.get(), record_.lkey};
    }

    const pinbell_region& record() const { return record_; }
    ibv_sge sge(uint64_t offset, uint32_t length_bytes) const {
        return {record_.address + offset, length_bytes, record_.lkey};
    }

private:
    pinbell_region record_{};
};

class CompletionQueue : public detail::Owner<pinbell_cq*, pinbell_destroy_cq> {
public:
    CompletionQueue() = default;
    CompletionQueue(const Device& device, uint32_t depth) {
        detail::check_result(pinbell_create_cq(device.get(), depth, &id_));
    }

    int poll(int count, ibv_wc* completions) const {
        return detail::check_result(pinbell_poll(id_, count, completions));
    }
    /// Returns 0 on timeout.
    int wait(int count, ibv_wc* completions, int timeout_ms = PINBELL_FOR_EVER) const {
        const int found =
            detail::check_result(pinbell_wait(id_, count, completions, timeout_ms), ETIMEDOUT);
        return found < 0 ? 0 : found;
    }
};

/// A default-constructed Stream is PINBELL_IMMEDIATE.
class Stream : public detail::Owner<pinbell_stream*, pinbell_destroy_stream> {
public:
    static Stream host() {
        Stream stream;
        detail::check_result(pinbell_create_host_stream(&stream.id_));
        return stream;
    }

    static Stream cuda(void* cuda_stream) {
        Stream stream;
        detail::check_result(pinbell_create_cuda_stream(cuda_stream, &stream.id_));
        return stream;
    }

    pinbell_stream* get() const { return id_ ? id_ : PINBELL_IMMEDIATE; }

    /// An exception from `function` calls std::terminate(), as in std::thread.
    template <class Function>
    void call(Function function) const {
        auto callback = std::make_unique<Function>(std::move(function));
        const auto run = [](void* argument) noexcept {
            (*std::unique_ptr<Function>(static_cast<Function*>(argument)))();
        };
        detail::check_result(pinbell_stream_call(get(), run, callback.get()));
        static_cast<void>(callback.release());
    }

    void wait(const CompletionQueue& queue, ibv_wc& completion,
              int timeout_ms = PINBELL_FOR_EVER) const {
        detail::check_result(pinbell_stream_wait(get(), queue.get(), &completion, timeout_ms));
    }

    /// Returns false on timeout.
    bool synchronize(int timeout_ms = PINBELL_FOR_EVER) const {
        return detail::check_result(pinbell_synchronize(get(), timeout_ms), ETIMEDOUT) == 0;
    }
};

class Listener : public detail::Owner<pinbell_listener*, pinbell_close_listener> {
public:
    Listener() = default;
    Listener(const char* address, const char* secret) {
        detail::check_result(pinbell_listen(address, secret, &id_));
    }

    std::string address() const {
        const char* text = nullptr;
        detail::check_result(pinbell_listener_address(id_, &text));
        return text;
    }
    void stop() const { detail::check_result(pinbell_stop_listener(id_)); }
};

class QueuePair
    : public detail::Owner<detail::DeviceScopedId, detail::call_with_id<pinbell_destroy_qp>> {
public:
    QueuePair() = default;
    QueuePair(const Device& device, const CompletionQueue& sends, const CompletionQueue& receives,
              ibv_qp_cap capabilities = {}, ibv_qp_type type = IBV_QPT_RC) {
        const pinbell_qp_options options{sizeof options, capabilities, type};
        detail::check_result(
            pinbell_create_qp(device.get(), sends.get(), receives.get(), &options, &record_));
        id_ = {device.get(), record_.qp_number};
    }

    const pinbell_qp_record& record() const { return record_; }
    pinbell_qp_info info() const {
        return detail::query_info<pinbell_qp_info>(pinbell_query_qp, id_.first, id_.second);
    }
    pinbell_counters counters() const {
        return detail::query_info<pinbell_counters>(pinbell_query_qp_counters, id_.first,
                                                    id_.second);
    }

    void connect(const pinbell_qp_record& peer, const pinbell_qos* qos = nullptr) const {
        detail::check_result(pinbell_connect(id_.first, id_.second, &peer, qos));
    }
    void accept(const Listener& listener, pinbell_meeting* meeting, int timeout_ms) const {
        detail::check_result(
            pinbell_accept(listener.get(), id_.first, id_.second, meeting, timeout_ms));
    }
    void dial(const char* address, const char* secret, pinbell_meeting* meeting,
              int timeout_ms) const {
        detail::check_result(
            pinbell_dial(address, secret, id_.first, id_.second, meeting, timeout_ms));
    }

    /// These return false if the queue is full.
    [[nodiscard]] bool post(ibv_send_wr& chain, const Stream& stream = {}) const {
        ibv_send_wr* bad_wr = nullptr;
        return detail::check_result(
                   pinbell_post_send(id_.first, id_.second, &chain, stream.get(), &bad_wr),
                   EAGAIN) == 0;
    }
    [[nodiscard]] bool post(ibv_recv_wr& chain, const Stream& stream = {}) const {
        ibv_recv_wr* bad_wr = nullptr;
        return detail::check_result(
                   pinbell_post_receive(id_.first, id_.second, &chain, stream.get(), &bad_wr),
                   EAGAIN) == 0;
    }

private:
    pinbell_qp_record record_{};
};

class Mapping : public detail::Owner<pinbell_mapping*, pinbell_unmap> {
public:
    Mapping() = default;
    Mapping(const QueuePair& qp, const pinbell_region& region) {
        detail::check_result(pinbell_map(qp.get().first, qp.get().second, &region, &id_));
    }

    pinbell_mapping_info info() const {
        return detail::query_info<pinbell_mapping_info>(pinbell_query_mapping, id_);
    }
    void copy_to(size_t offset, const void* source, size_t length_bytes) const {
        detail::check_result(pinbell_copy_to(id_, offset, source, length_bytes));
    }
    void copy_from(size_t offset, void* destination, size_t length_bytes) const {
        detail::check_result(pinbell_copy_from(id_, offset, destination, length_bytes));
    }
};

}  // namespace pinbell
