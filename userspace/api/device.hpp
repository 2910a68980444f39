// An open device with one protection domain. It owns the MRs, CQs and QPs created on it.
#pragma once

#include <mutex>
#include <set>
#include <unordered_map>

#include "api/adapter.hpp"
#include "api/handle.hpp"

namespace pinbell::api {

class CompletionQueue;
class QueuePair;

class Device : public Handle<Device, pinbell_device> {
public:
    static constexpr const char* type_name = "open device";
    static constexpr const char* parameter_name = "device";

    explicit Device(std::string_view name);
    ~Device();
    /// Destroys all QPs, CQs and MRs. If it throws, the remaining ones stay usable.
    void destroy_resources();

    const Adapter& get_adapter() const { return adapter_; }
    ibv_pd* get_pd() const { return pd_.get(); }

    /// Takes ownership of `mr`, the result of a registration call. Throws errno if it is null.
    pinbell_region add_region(ibv_mr* mr, uint64_t address);
    void remove_region(uint32_t lkey);

    void add(std::shared_ptr<CompletionQueue> cq);
    void remove(CompletionQueue& cq);

    void add(std::shared_ptr<QueuePair> qp);
    void remove(QueuePair& qp);
    /// Lock-free, for the data path. Throws if `number` is unknown.
    QueuePair& find_qp(uint32_t number) const {
        const Page* page = number < qp_number_limit
                               ? (*qp_table_)[number / page_size].load(std::memory_order_relaxed)
                               : nullptr;
        QueuePair* qp =
            page ? (*page)[number % page_size].load(std::memory_order_relaxed) : nullptr;
        if (!qp) throw_unknown_qp(number);
        return *qp;
    }

    static constexpr uint32_t qp_number_limit = 1 << 24;

private:
    static constexpr uint32_t page_size = 1 << 12;
    using Page = std::array<std::atomic<QueuePair*>, page_size>;

    [[noreturn, gnu::cold, gnu::noinline]] static void throw_unknown_qp(uint32_t number);

    const Adapter adapter_;
    const VerbsPtr<ibv_pd> pd_;

    std::mutex lock_;                                         // guards writes to the members below
    std::unordered_map<uint32_t, VerbsPtr<ibv_mr>> regions_;  // by lkey
    std::set<std::shared_ptr<CompletionQueue>> cqs_;
    std::set<std::shared_ptr<QueuePair>> qps_;
    using QpTable = std::array<std::atomic<Page*>, qp_number_limit / page_size>;
    // On the heap, since a larger object's handle is reused sooner.
    const std::unique_ptr<QpTable> qp_table_ = std::make_unique<QpTable>();
};

}  // namespace pinbell::api
