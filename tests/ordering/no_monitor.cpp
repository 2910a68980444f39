// The explored protocols change no mapping, so every region stays direct.
#include <cstdlib>

#include "link/region_monitor.hpp"

namespace pinbell::link {

bool begin_checked_access(const Region&, os::AddressRange, bool) {
    std::abort();
}

void end_checked_access(const Region&) {}
void DirectAccessor::add_to_monitor() {}
void DirectAccessor::remove_from_monitor() {}

bool LockAccessor::is_quiescent(uint64_t&) {
    std::abort();
}

}  // namespace pinbell::link
