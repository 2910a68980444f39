// Memory regions (MRs), and the memory windows (MWs) that expose part of one.
#pragma once

#include "verbs/protection_domain.hpp"

namespace pinbell::verbs {

class MemoryRegion : public Handle<MemoryRegion, ibv_mr> {
public:
    static constexpr const char* type_name = "memory region";

    /// `backing` is the reference count of the device memory that contains the MR, if any.
    MemoryRegion(Context& owner, ProtectionDomain& domain, link::Registration registration,
                 RefCount* backing = nullptr);
    MemoryRegion(Context& owner, ProtectionDomain& domain,
                 const std::shared_ptr<os::DmaBuffer>& buffer, size_t length_bytes, uint64_t iova,
                 uint32_t access);
    void tear_down();

    /// `flags` are ibv_rereg_mr_flags. The keys never change; if it throws, nothing does.
    void reregister(int flags, ibv_pd* new_domain, void* address, size_t length_bytes,
                    uint32_t access);

private:
    void publish_attributes();

    Context& owner_;
    ProtectionDomain* domain_;
    RefCount::Ref domain_ref_;
    RefCount::Ref backing_;
    std::shared_ptr<os::DmaBuffer> dma_buffer_;
    const bool is_device_memory_;
    link::Registration registration_;
    uint32_t key_;
};

class MemoryWindow : public Handle<MemoryWindow, ibv_mw> {
public:
    static constexpr const char* type_name = "memory window";

    MemoryWindow(Context& owner, ProtectionDomain& domain, ibv_mw_type window_type);
    void tear_down() { table_.remove_window(this); }

private:
    WindowTable& table_;
    RefCount::Ref domain_;
};

}  // namespace pinbell::verbs
