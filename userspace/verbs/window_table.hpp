// The MWs of one PD, and their bindings. A deferred WQE may outlive the MW or MR that it names, so
// those pointers are only lookup keys and are never dereferenced.
#pragma once

#include <mutex>
#include <unordered_map>

#include "link/domain.hpp"

namespace pinbell::verbs {

constexpr uint32_t remote_modify_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// A private send flag, set on the WR that ibv_bind_mw posts.
constexpr unsigned send_flag_bind_type_1 = 1U << 31;

/// A call that changes an MW returns only when no peer uses its previous binding.
class WindowTable {
public:
    WindowTable(link::SharedSegment& segment, link::Domain& domain)
        : segment_(segment), domain_(domain) {}

    /// Returns the MW's initial rkey.
    uint32_t add_window(const ibv_mw* window, ibv_mw_type type);
    void remove_window(const ibv_mw* window);

    /// For MRs with IBV_ACCESS_MW_BIND.
    void add_region(const ibv_mr* region, uint32_t key);
    /// Throws EBUSY while an MW is bound to the MR.
    void remove_region(const ibv_mr* region);

    /// Executes IBV_WR_BIND_MW or IBV_WR_LOCAL_INV. Logs the cause and returns false on failure.
    bool execute(const ibv_send_wr& wr, uint32_t qp_number);

    /// Revokes the MWs bound through a QP that is being destroyed, since its index will be reused.
    void revoke_windows_of_qp(uint32_t qp_number);

    /// For SEND_WITH_INV. Only its sender can use the MW, so this waits for no hazard.
    bool invalidate_for_peer(uint32_t key, uint32_t qp_number) noexcept;

private:
    using Guard = std::unique_lock<std::mutex>;

    struct BindableRegion {
        uint32_t key;
        size_t window_count = 0;
    };

    struct Window {
        ibv_mw_type type;
        uint32_t key;
        BindableRegion* region = nullptr;  // null while unbound
        bool is_revoking = false;          // lock_ is released meanwhile
    };

    void bind(const ibv_send_wr& wr, uint32_t qp_number);
    link::Region make_window_region(const BindableRegion& region,
                                    const ibv_mw_bind_info& bind_info) const;
    void unbind(Window& window, Guard& guard);
    Window& find_window(const ibv_mw* window);
    Window* find_bound_type_2(uint32_t key);

    link::SharedSegment& segment_;
    link::Domain& domain_;
    std::mutex lock_;  // guards the rest; taken last
    std::unordered_map<const ibv_mr*, BindableRegion> regions_;
    std::unordered_map<const ibv_mw*, Window> windows_;
    std::unordered_map<uint32_t, Window*> by_key_;  // with every bit of the tag set
};

}  // namespace pinbell::verbs
